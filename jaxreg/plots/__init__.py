"""Figures. Each function takes arrays and matplotlib axes, and returns the axes."""
