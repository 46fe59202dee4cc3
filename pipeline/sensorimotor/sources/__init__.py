"""Where steps come from: the simulators, a user's environment, or a recording."""
