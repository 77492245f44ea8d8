"""Exact inference on graphs without cycles, in two passes."""
