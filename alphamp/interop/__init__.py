"""Models and results to and from other libraries."""
