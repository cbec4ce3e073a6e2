"""Algorithms on arrays. Nothing here imports PyTorch."""
