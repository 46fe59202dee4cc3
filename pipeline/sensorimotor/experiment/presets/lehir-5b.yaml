# Le Hir et al., Fig. 5B: how often objects move
base: objects-paper
sweep: {source.p_obj: [0.1, 0.4, 0.8], seed: [0, 1, 2]}
