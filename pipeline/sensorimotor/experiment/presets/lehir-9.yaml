# Le Hir et al., Fig. 9: an agent that rotates the objects
base: objects-paper
source: {rotatable: true}
sweep: {seed: [0, 1, 2]}
