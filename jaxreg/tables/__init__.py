"""Read tables as people save them, and turn them into the rows of a job.

`reading` reads a file, `dataset` makes X and y of it, and `writing` writes CSV.
"""
