# Le Hir et al., Fig. 4: without motor information
base: objects-paper
method: {motor: false}
sweep: {seed: [0, 1, 2]}
