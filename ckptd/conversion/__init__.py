"""Jobs on checkpoint files: outline, check, convert, export, average and compare."""
