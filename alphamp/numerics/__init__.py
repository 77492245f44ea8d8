"""Stable special forms, and the array plumbing that makes them fast under XLA."""
