# Le Hir et al., Fig. 3: the cut gap, the similarity matrix and predictions
base: objects-paper
sweep: {seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
