# Le Hir et al., Fig. 5C: how often the background changes
base: objects-paper
sweep: {source.p_env: [0, 0.05, 0.8], seed: [0, 1, 2]}
