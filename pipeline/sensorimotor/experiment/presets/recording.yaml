# Train a PGA and a monitor on your robot's logs: set source.path
seed: 0
source:
  kind: recording
  # path: logs/
  # For a CSV, TSV or Parquet table, name its columns too:
  # observation: [camera, sonar*]
  # action: [steering, throttle]
  # time: timestamp
  # episode: trip
# The model is smaller and trains for less time than on the simulator, because it would overfit a short log.
method: {kind: pga, hidden: 64, updates: 500, patience: 100, batch: 16, window: 8, hidden_actions: 0.4, history: 0}
