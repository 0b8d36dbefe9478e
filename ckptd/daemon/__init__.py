"""The pass over a tree, and the service that repeats it."""
