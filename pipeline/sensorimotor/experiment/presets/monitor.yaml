# Learn what is normal in your robot's logs, to find faults and behaviours: set source.path
seed: 0
source:
  kind: recording
  # path: logs/
  # For a table, name its columns too:
  # observation: [camera, sonar*]
  # action: [steering, throttle]
  # time: timestamp
  # episode: trip
method: {kind: monitor}
