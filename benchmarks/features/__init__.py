"""The one table: every public feature, through each interface, on a small and a large input."""
