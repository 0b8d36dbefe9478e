"""Reading and writing checkpoint files without torch."""
