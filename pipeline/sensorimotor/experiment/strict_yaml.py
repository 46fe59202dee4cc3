"""Parse YAML safely: a duplicate key is an error, and alias expansion is bounded."""

from collections.abc import Hashable
from typing import Any

import yaml

from sensorimotor_actors.errors import InputError

MAX_VALUES = 200_000
CHARACTERS_PER_VALUE = 100
"""A long scalar counts as several values, so that aliases cannot multiply one large string."""


class _StrictLoader(yaml.SafeLoader):
    """A SafeLoader that rejects duplicate keys, and documents that expand to more than MAX_VALUES values."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_values(node, {}) > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"with its aliases expanded, it has more than {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is a duplicate key", problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


def _count_values(node: yaml.Node, counts: dict[yaml.Node, int]) -> int:
    """Return the number of values in `node` with its aliases expanded. `counts` memoises the visited nodes."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // CHARACTERS_PER_VALUE
    if node not in counts:
        children = node.value if isinstance(node, yaml.SequenceNode) else [part for pair in node.value for part in pair]
        counts[node] = 1 + sum(_count_values(child, counts) for child in children)
    return counts[node]


def parse_yaml(text: str | bytes, description: str) -> Any:
    """Return the YAML document in `text`. If it is invalid, raise an InputError that calls it `description`."""
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{description}{line} is not valid YAML: {error.problem}") from None
    except RecursionError:
        raise InputError(f"{description} is not valid YAML: it is nested too deeply, or has a circular alias") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{description} is not valid UTF-8 YAML: {str(error).splitlines()[0]}") from None
