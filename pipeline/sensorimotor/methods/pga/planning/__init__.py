"""Model-predictive control with a trained PGA, for a cost function or a goal observation."""
