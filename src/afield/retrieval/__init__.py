"""Indexing, search and their evaluation."""
