# Olier et al., Fig. 5, left: auto- and cross-correlation
base: pga-paper
sweep: {seed: [0, 1, 2]}
