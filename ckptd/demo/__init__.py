"""A small training job and its evaluator, for `ckptd demo`."""
