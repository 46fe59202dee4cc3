# Le Hir et al., Fig. 8: identical objects
base: objects-paper
source: {identical: true}
sweep: {seed: [0, 1, 2]}
