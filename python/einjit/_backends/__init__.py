"""Backends: an array type, functions on it, and optionally a compiler, under a name."""
