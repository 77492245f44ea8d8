"""The most probable assignment of a graph that is too wide for exact inference."""
