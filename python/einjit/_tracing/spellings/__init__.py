"""What NumPy, SciPy and the array API standard call each operation, in one table that the first `jit` fills."""
