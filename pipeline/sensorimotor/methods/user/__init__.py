"""A user's own method, which an experiment selects with `method.kind: "module:NAME"`."""
