"""Errors, limits, progress, atomic writes, concurrency and vector operations."""
