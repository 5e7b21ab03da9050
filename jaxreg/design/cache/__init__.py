"""Keep compiled programs on disk, so that a new process need not trace or compile them again."""
