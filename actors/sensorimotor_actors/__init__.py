"""Data collection: the simulators, the step schema, and the pool of Ray actors that runs the simulators."""

__version__ = "0.6.0"
