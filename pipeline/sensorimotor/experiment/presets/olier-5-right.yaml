# Olier et al., Fig. 5, right: the control-based τ against γ
base: pga-paper
sweep: {method.gamma: [0.5, 0.8, 0.9], seed: [0, 1, 2]}
