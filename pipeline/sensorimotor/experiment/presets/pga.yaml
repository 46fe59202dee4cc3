# Our PGA, on the simulated robot: it drives, anticipates and predicts
seed: 0
source: {kind: robot}
method: {kind: pga, gamma: 0.9}
