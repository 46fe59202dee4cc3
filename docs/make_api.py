"""Print the Python API reference from the docstrings: `python docs/make_api.py > docs/api.md`."""

import annotationlib
import inspect
import re
from functools import cached_property

import sensorimotor
from sensorimotor.methods.monitor.streaming import StreamingDetector, Verdict
from sensorimotor.methods.pga.inference.policy import Policy

INTRODUCTION = """# Python API

<!-- Written by docs/make_api.py from the docstrings. -->

Everything here is imported from `sensorimotor`, except the last three classes, which models return.
[Results](results.md) has examples."""
RETURNED_CLASSES = (StreamingDetector, Verdict, Policy)
INTERNAL_MEMBERS = {
    "annotate_episodes",
    "concept_descriptions",
    "count_far_values",
    "from_dict",
    "list_distinctive_signals",
    "score_episodes",
    "score_steps",
    "scorer",
    "to_dict",
    "with_false_alarm_rate",
}
"""The pipeline calls these members of a model, and users do not."""


def format_signature(name, function):
    """Return `name` with the parameters and defaults of `function`, without `self` and the annotations."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def format_docstring(documented):
    """Return the docstring of `documented` as Markdown, with its `Attributes:` section as a list."""
    docstring = re.sub(r"\n {8}", " ", inspect.cleandoc(documented.__doc__ or ""))
    return re.sub(r"\n {4}(\w[\w, ]*):", r"\n- `\1`:", docstring)


def print_class(documented_class):
    """Print the docstring of `documented_class`, and those of its public methods and properties."""
    print(f"\n## {documented_class.__name__}\n\n{format_docstring(documented_class)}")
    for name, member in vars(documented_class).items():
        member = getattr(member, "__func__", member)
        is_public = name == "__call__" or not (name.startswith(("_", "set_")) or name in INTERNAL_MEMBERS)
        if not is_public or not member.__doc__:
            continue
        if isinstance(member, property | cached_property):
            print(f"\n**`{name}`**: {format_docstring(member)}")
        elif inspect.isfunction(member):
            print(f"\n**`{format_signature(name, member)}`**: {format_docstring(member)}")


def main():
    print(INTRODUCTION)
    public_objects = [getattr(sensorimotor, name) for name in sensorimotor.__all__ if not name.startswith("_")]
    for function in filter(inspect.isfunction, public_objects):
        print(f"\n## {function.__name__}\n\n`{format_signature(function.__name__, function)}`\n")
        print(format_docstring(function))
    for documented_class in (*filter(inspect.isclass, public_objects), *RETURNED_CLASSES):
        print_class(documented_class)


if __name__ == "__main__":
    main()
