"""Backends that run PyTorch modules on NumPy arrays, behind the interface in `base`."""
