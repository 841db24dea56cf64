"""The parts of the benchmark that `run.py` drives."""
