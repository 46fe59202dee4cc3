"""The predictive grounding architecture (PGA) of Olier et al.: a two-level, action-conditioned world model."""
