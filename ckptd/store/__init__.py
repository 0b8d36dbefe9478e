"""What ckptd keeps on disk: the catalog, copies, trash and locks."""
