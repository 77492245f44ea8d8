"""Families richer than the factorised one: a graph that is solved exactly, plus messages."""
