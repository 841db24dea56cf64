"""What NumPy, SciPy and the array API standard call each operation, in one table that is filled when a first function is jitted."""
