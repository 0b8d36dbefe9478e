"""TensorBoard curves and alerts."""
