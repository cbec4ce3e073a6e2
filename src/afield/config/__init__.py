"""Typed settings, each defined once for Python, the command line and stored models. Nothing here imports NumPy."""
