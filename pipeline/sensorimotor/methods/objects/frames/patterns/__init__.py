"""The detector for rigid textured objects on a textured background, which tolerates pixel noise."""
