"""Rate-distortion, the information bottleneck and annealing."""
