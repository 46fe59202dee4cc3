# Le Hir et al., Fig. 5D: how often objects are absent
base: objects-paper
sweep: {source.p_abs: [0, 0.2, 0.4, 0.6], seed: [0, 1, 2]}
