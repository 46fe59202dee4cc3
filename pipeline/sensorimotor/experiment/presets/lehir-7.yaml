# Le Hir et al., Fig. 7: rigidly linked objects
base: objects-paper
source: {linked: true}
sweep: {seed: [0, 1, 2]}
