"""Validate, normalize, evaluate, plot and prune PyTorch checkpoints."""
