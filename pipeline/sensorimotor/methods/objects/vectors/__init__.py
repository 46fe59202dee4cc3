"""Object discovery in vector observations. docs/objects.md describes the default method; `paper` is Le Hir et al.'s."""
