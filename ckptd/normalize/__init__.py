"""What a checkpoint's content means: parts, position, metrics and health. Pure."""
