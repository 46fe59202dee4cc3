# Olier et al., Fig. 6: predicted against true control
base: pga-paper
sweep: {seed: [0, 1, 2]}
