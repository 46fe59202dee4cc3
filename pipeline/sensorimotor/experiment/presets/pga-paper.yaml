# The PGA of Olier et al., with the paper's architecture and data size
seed: 0
source: {kind: robot, steps: 5000, test_steps: 5000, episode_steps: 250, hard_starts: 0, disturbed: 0}
method:
  kind: pga
  gamma: 0.9
  # As in the paper.
  target_every: 10
  latent: 2
  hidden: 64
  vision: paper
  error: senses
  observe: false
  predict: sense
  s_input: senses
  s_loss: likelihood
  s_lambda: 0
  control_modes: 0
  blanking: 0
  batch: 16
  micro_batches: 2
  window: 16
  driving_arenas: 0
  # The paper does not say. docs/replication.md gives the reason for each.
  error_clip: 5
  sense_floor: 0.05
  image_weight: 0.001
  vector_weight: 0.1
  kl_weight: 0.02
  control_weight: 10
  mirror: true
  optimiser: adam
  learning_rate: 0.004
  updates: 300
  patience: 0
compute: {engine: ray}
