"""One description of a result, shown as text or as HTML."""

import html
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_ROWS = 40

Table = Mapping[str, Sequence[Any] | Any]  # columns by heading


def shown(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{value:.6g}"
    # A line break or an escape code in a user's label would break the table.
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def listed(labels: Sequence[str]) -> str:
    return ", ".join(labels if len(labels) <= 12 else [*labels[:10], "...", labels[-1]])


def _grid(table: Table) -> list[list[str]]:
    length = len(next(iter(table.values())))
    kept = range(length) if length <= MAX_ROWS else [*range(MAX_ROWS // 2), None, *range(length - 5, length)]
    body = [["..." if row is None else shown(column[row]) for column in table.values()] for row in kept]
    return [[shown(heading) for heading in table], *body]


@dataclass(frozen=True)
class Report:
    title: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def _grids(self) -> list[list[list[str]]]:
        return [grid for grid in map(_grid, self.tables) if len(grid) > 1]

    def text(self) -> str:
        margin = max(map(len, self.facts), default=0)
        facts = [f"  {shown(name):<{margin}}  {shown(value)}" for name, value in self.facts.items()]
        parts = ["\n".join([shown(self.title), *facts])]
        for grid in self._grids():
            first, *others = (max(map(len, column)) for column in zip(*grid, strict=True))
            lines = ("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in grid)
            parts.append("\n".join(lines))
        if self.notes:
            parts.append("\n".join(f"  Note: {shown(note)}" for note in self.notes))
        return "\n\n".join(parts)

    def html(self) -> str:
        def element(tag: str, value: Any, align: str = "left") -> str:
            return f'<{tag} style="text-align:{align}">{html.escape(shown(value))}</{tag}>'

        def line(tag: str, row: list[str]) -> str:
            return "<tr>" + element(tag, row[0]) + "".join(element(tag, one, "right") for one in row[1:]) + "</tr>"

        facts = "".join(f"<tr>{element('th', name)}{element('td', value)}</tr>" for name, value in self.facts.items())
        tables = [
            facts,
            *(line("th", head) + "".join(line("td", row) for row in body) for head, *body in self._grids()),
        ]
        parts = [element("h4", self.title), *(f"<table>{table}</table>" for table in tables if table)]
        # Notebooks would otherwise typeset what stands between two dollar signs in a label.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return opening + "".join([*parts, *(element("p", f"Note: {note}") for note in self.notes)]) + "</div>"
