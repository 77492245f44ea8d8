"""Entropies, divergences and global fits."""
