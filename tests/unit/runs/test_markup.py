"""The Markdown and LaTeX output of `sql`."""

import pyarrow as pa

from sensorimotor_jobs.output import print_result

TABLE = pa.table({"metric_name": ["a|b\n<i>_c_", r"[x] 5% & \input{y}"], "mean": [0.123456789, None]})


def test_markdown_escapes_markup_and_aligns_numbers(capsys):
    print_result(TABLE.to_reader(), "markdown")
    assert capsys.readouterr().out.splitlines() == [
        "| metric_name | mean |",
        "| --- | ---: |",
        r"| a\|b \<i\>\_c\_ | 0.123457 |",
        r"| \[x\] 5% \& \\input{y} |  |",
    ]


def test_latex_escapes_commands_and_aligns_numbers(capsys):
    print_result(TABLE.to_reader(), "latex")
    assert capsys.readouterr().out.splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"metric\_name & mean \\",
        r"\hline",
        r"a\textbar{}b \textless{}i\textgreater{}\_c\_ & 0.123457 \\",
        r"{[}x{]} 5\% \& \textbackslash{}input\{y\} &  \\",
        r"\hline",
        r"\end{tabular}",
    ]
