"""Timings against a peer and a physical limit, both taken in the same run."""
