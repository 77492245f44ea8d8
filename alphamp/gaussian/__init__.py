"""Expectation propagation for continuous variables."""
