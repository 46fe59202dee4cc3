"""The detector for scenes with a small exact palette and a static layout, such as those of 2D games."""
