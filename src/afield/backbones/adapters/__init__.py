"""One adapter for each library, behind the interface in `base`."""
