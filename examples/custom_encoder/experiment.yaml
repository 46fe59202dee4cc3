# A PGA of the simulated robot, with the image encoder in residual_encoder.py.
# Run it with: sensorimotor run examples/custom_encoder/experiment.yaml
name: custom-encoder
seed: 0
source: {kind: robot, steps: 4000, test_steps: 1000}
method:
  kind: pga
  encoder: "residual_encoder:create_encoder"
  hidden: 64
  updates: 150
  batch: 16
  window: 8
  driving_arenas: 0
