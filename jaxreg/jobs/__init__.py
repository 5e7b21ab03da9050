"""Whole jobs: each validates its input, calls the solvers and wraps the answer."""
