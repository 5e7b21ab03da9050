"""Gradient descent for many settings at once, in one compiled loop."""
