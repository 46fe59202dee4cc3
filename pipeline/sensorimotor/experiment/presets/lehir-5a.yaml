# Le Hir et al., Fig. 5A: the number of objects
base: objects-paper
sweep: {source.n_objects: [1, 2, 3, 4, 5, 6, 8], seed: [0, 1, 2]}
