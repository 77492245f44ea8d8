"""Deterministic annealing, and the quantisers and the classifier that it designs."""
