"""Minimize any smooth function of a pytree, knowing nothing but its derivatives.

A cell is one λ. Arrays of cells are (A,), and their parameters (A, 1, p).
"""
