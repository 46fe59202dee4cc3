# Both discovery methods side by side, against steps and against the number of objects
source: {kind: gridworld}
method: {kind: objects}
sweep:
  method.kind: [objects, objects-paper]
  source.steps: [1e5, 3e5, 1e6, 3e6, 1e7]
  source.n_objects: [2, 6, 12]
  seed: [0, 1, 2]
