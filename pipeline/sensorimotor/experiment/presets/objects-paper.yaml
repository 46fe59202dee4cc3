# The method of Le Hir et al., at the paper's size
seed: 0
source: {kind: gridworld, steps: 3e7, n_objects: 2, p_env: 0.05, p_obj: 0.1, p_abs: 0.2}
method: {kind: objects-paper, n_states: 250, n_min: 20, p_sim: 0.3}
compute: {engine: ray}
