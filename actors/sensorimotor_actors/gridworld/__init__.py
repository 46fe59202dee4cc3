"""The gridworld of Le Hir et al., in which a small sensor moves between random positions in a grid of pixels."""
