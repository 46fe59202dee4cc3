# Le Hir et al., Fig. 10: objects smaller than the sensor
base: objects-paper
source: {object_size: 2}
sweep: {seed: [0, 1, 2]}
