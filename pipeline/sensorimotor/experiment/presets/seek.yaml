# Both papers: the robot discovers object classes in its camera, and the PGA's planner drives to an instance of one
base: objects-robot
source: {steps: 24000}
method: {kind: seek}
