"""Object discovery in camera frames, where the action is a saccade: a pixel offset. docs/frames.md has the method."""
