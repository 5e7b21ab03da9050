"""Seeded random problems, held against minimizers computed in 100-digit arithmetic."""
