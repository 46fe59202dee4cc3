"""The monitors that PGA files of format 2 hold. They are scored as released, and are never fitted."""
