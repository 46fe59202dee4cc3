"""Print the config reference from the schema: `python docs/make_config.py > docs/config.md`."""

import json
from typing import get_args

from sensorimotor.experiment import catalog
from sensorimotor.experiment.config import Compute, Experiment, Search

INTRODUCTION = """# Config reference

<!-- Written by docs/make_config.py from the schema. -->

An experiment is a YAML file. `sensorimotor init PRESET` writes one out to edit.

```yaml
seed: 0
source: {kind: gridworld, steps: 3e6, n_objects: 4}
method: {kind: objects}
sweep:
  source.p_obj: [0.1, 0.4, 0.8]
  source.p_env: {log_uniform: [0.01, 1], samples: 5}
  seed: [0, 1, 2]
```

- `base: PRESET` starts from a preset, and the rest of the file overrides it.
- `KEY=VALUE` on the command line overrides both: `source.steps=1e7`, or `'sweep.seed=[0,1,2]'`. Overriding a swept
  setting pins it. Changing a `kind` drops that section's other settings.
- Lists in `sweep` form a grid. Ranges are drawn together, `samples` times, and each draw is crossed with the grid.
  Raising `samples` keeps the earlier draws. Draws for an integer setting are rounded, and `sweep.seed=0..4` lists the
  integers from 0 to 4. A sweep has at most 10,000 trials.
- `search: {metric: NAME, mode: max, trials: 30}` [optimises a metric](search.md) over the lists and ranges in `sweep`
  instead of enumerating them. A range then needs no `samples`.
- `method.kind` may also name [your own method](extending.md), as `module:NAME`.
- A simulated source has at least 100 steps and at most 100,000 shards.
"""


def print_section(title, settings_class):
    """Print the docstring of `settings_class`, and a table of its settings."""
    print(f"\n## {title}\n")
    if settings_class.__doc__:
        print(" ".join(settings_class.__doc__.split()) + "\n")
    print("| Setting | Default | Meaning |\n|---|---|---|")
    for name, field in settings_class.model_fields.items():
        if name == "kind":
            continue
        choices = [f"`{choice}`" for choice in get_args(field.annotation) if isinstance(choice, str)]
        choices_sentence = f" One of {', '.join(choices)}." if choices else ""
        print(f"| `{name}` | {format_default(name, field)} | {' '.join(field.description.split())}{choices_sentence} |")


def format_default(name, field):
    """Return the default of the setting `name` as a table cell."""
    if field.is_required():
        return "required"
    if name == "compute":
        return ""
    return f"`{json.dumps(field.get_default(call_default_factory=True))}`".replace('"', "")


def main():
    print(INTRODUCTION, end="")
    print_section("Top level", Experiment)
    for section, definitions in (("source", catalog.SOURCES), ("method", catalog.METHODS)):
        for kind, definition in definitions.items():
            if kind != catalog.USER_METHOD_KIND:
                print_section(f"{section}: {kind}", definition.settings_class)
    print_section("search", Search)
    print_section("compute", Compute)


if __name__ == "__main__":
    main()
