"""Minimising the alpha-divergence from a whole density, not factor by factor."""
