"""Format a query's result as a Markdown or LaTeX table, in which every cell is literal text."""

import re
from collections.abc import Iterable, Iterator, Sequence

MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
"""The characters that could start markup. An underscore between two letters or digits cannot."""
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    # After the line break `\\`, LaTeX would read a bracket or an asterisk as an argument.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def format_markdown(header: Sequence[str], rows: Iterable[Sequence[str]], is_numeric: Sequence[bool]) -> Iterator[str]:
    """Yield the lines of a pipe table. The columns for which `is_numeric` is true are aligned to the right."""
    yield _format_markdown_row(header)
    yield "|" + "".join(" ---: |" if is_right_aligned else " --- |" for is_right_aligned in is_numeric)
    yield from map(_format_markdown_row, rows)


def format_latex(header: Sequence[str], rows: Iterable[Sequence[str]], is_numeric: Sequence[bool]) -> Iterator[str]:
    """Yield the lines of a `tabular` that needs no package. The `is_numeric` columns are aligned to the right."""
    alignments = "".join("r" if is_right_aligned else "l" for is_right_aligned in is_numeric)
    yield rf"\begin{{tabular}}{{{alignments}}}"
    yield r"\hline"
    yield _format_latex_row(header)
    yield r"\hline"
    yield from map(_format_latex_row, rows)
    yield r"\hline"
    yield r"\end{tabular}"


def _format_markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", cell) for cell in cells) + " |"


def _format_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cell.translate(LATEX_ESCAPES) for cell in cells) + r" \\"


FORMATTERS = {"markdown": format_markdown, "latex": format_latex}
