# Le Hir et al., Fig. 6: a static background, with ambiguous predictions marked
base: objects-paper
source: {p_env: 0}
sweep: {seed: [0, 1, 2]}
