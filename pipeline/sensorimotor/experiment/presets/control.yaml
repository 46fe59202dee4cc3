# Learn a Gymnasium task from its reward: set source.id. The default task drives the simulated robot to a goal.
seed: 0
source:
  kind: gymnasium
  id: sensorimotor_actors.robot.goal_env:RobotGoalEnv
  steps: 10000
method: {kind: control}
