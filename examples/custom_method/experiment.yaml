# Fit the method in ridge_dynamics.py to a pendulum under random actions.
name: custom-method
source: {kind: gymnasium, id: Pendulum-v1, steps: 4000}
method: {kind: "ridge_dynamics:RidgeDynamics", alpha: 0.1}
