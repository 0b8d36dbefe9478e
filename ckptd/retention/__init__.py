"""What stays and why. Everything here is a pure function."""
