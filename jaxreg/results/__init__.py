"""What the jobs return, and how it is stored."""
