"""Online model-based reinforcement learning in a Gymnasium environment."""
