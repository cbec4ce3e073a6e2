"""Image sources, list files, directory layouts and decoding, and the tables and pictures that afield writes."""
