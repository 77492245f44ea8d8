"""Fixed-point iteration and its gradients. Nothing here knows of graphs."""
