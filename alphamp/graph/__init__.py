"""Models, and their compilation into padded arrays."""
