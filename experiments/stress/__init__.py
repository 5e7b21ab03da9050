"""Seeded random problems, held against minimizers computed in 200-digit arithmetic."""
