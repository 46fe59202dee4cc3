"""Reading users' logs into the step schema.

`discovery` finds the files and selects their columns, `formats` parses them, and `alignment` puts their rows on one
clock. The modules here stage those rows and write them as the `episodes` stage.
"""
