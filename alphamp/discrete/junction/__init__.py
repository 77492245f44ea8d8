"""Exact inference, as a program of pairwise contractions along a junction tree."""
