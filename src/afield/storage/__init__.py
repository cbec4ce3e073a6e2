"""Model artifacts, the index database and the cache. All SQL is here."""
