"""Object discovery in vector observations and in camera frames, after Le Hir et al."""
