"""Tables as Markdown."""

import itertools

import numpy as np


def table(title, axes, columns, values, style):
    """A row for each combination of the labels in `axes`, which describe the leading axes of `values`."""
    rows = zip(itertools.product(*axes.values()), np.reshape(values, (-1, len(columns))), strict=True)
    body = [[*labels, *(format(value, style) for value in row)] for labels, row in rows]
    lines = [[*axes, *columns], ["---"] * len(axes) + ["---:"] * len(columns), *body]
    return "\n".join([f"## {title}", "", *("| " + " | ".join(map(str, line)) + " |" for line in lines), ""])
