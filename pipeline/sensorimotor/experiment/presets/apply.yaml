# Score new logs with a trained monitor or PGA, to find their alarms and segments: set source.path
source:
  kind: recording
  # path: new_logs/
method:
  kind: apply
  # run: recording
