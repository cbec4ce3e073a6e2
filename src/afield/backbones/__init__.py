"""Pretrained networks: their specs, files and adapters."""
