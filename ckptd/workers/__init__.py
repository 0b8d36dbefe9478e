"""Executors: local worker processes, and Dask beyond one machine."""
