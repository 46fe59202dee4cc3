"""Load, validate, plan, run and publish an experiment."""
