"""Training a PGA or its behavior cloning baseline: sampling, optimizers, the schedule and the training loop."""
