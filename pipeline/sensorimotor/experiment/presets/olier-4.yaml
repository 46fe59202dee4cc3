# Olier et al., Fig. 4: the camera over Z, Z+S and steering
base: pga-paper
sweep: {seed: [0, 1, 2]}
