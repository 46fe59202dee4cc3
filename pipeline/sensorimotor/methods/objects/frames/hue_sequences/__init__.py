"""The detector for upright objects with horizontal bands of color, seen in perspective from a level camera.

The saccade is "down, until the hue changes", which is invariant to distance and to shading. A class is a vertical
sequence of hues that predict each other, that predicts no hue beyond its ends, and that recurs beyond chance.
"""
