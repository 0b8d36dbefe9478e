"""The evaluator protocol and the jobs that run it."""
