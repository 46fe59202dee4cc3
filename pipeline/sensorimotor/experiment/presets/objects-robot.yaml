# Our discovery method, on the camera of a robot whose arenas contain striped objects
seed: 0
source: {kind: robot, steps: 6000, test_steps: 250, camera_size: 96, things: 3, observation: [camera]}
method: {kind: objects}
