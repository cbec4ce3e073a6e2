"""The documented functions that span several packages, with export and reports."""
