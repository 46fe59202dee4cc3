# Our discovery method, on the paper's gridworld
seed: 0
source: {kind: gridworld, steps: 1e6, n_objects: 2, p_env: 0.05, p_obj: 0.1, p_abs: 0.2}
method: {kind: objects}
