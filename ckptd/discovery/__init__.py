"""From a directory listing to series of checkpoints. Pure, but for the scan."""
