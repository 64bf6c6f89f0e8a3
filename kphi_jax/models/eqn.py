"""Reads the .eqn files of multiTree, MPTinR and their kin."""

import os
import re
from pathlib import Path

from kphi_jax.core.model import Model
from kphi_jax.models import equations
from kphi_jax.models.tables import check_free_names
from kphi_jax.models.trees import Branch, processing_trees, wrong_total

MAX_BRANCHES = 20_000


def read_eqn(path: str | os.PathLike[str], *, encoding: str = "utf-8-sig") -> Model:
    """The multinomial processing trees in an .eqn file, as `parse_eqn` reads its text."""
    # Only comments may hold undecodable bytes: in a branch, the replacement character is refused.
    text = Path(path).read_text(encoding=encoding, errors="replace")
    try:
        return parse_eqn(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def parse_eqn(text: str) -> Model:
    """Multinomial processing trees from lines of a tree, a category and the equation of one branch.

    The first line may be a count or a title, and # starts a comment. Each tree is a group, and each parameter lies in
    [0, 1]. Numbered trees and categories are sorted by number, and named ones stay in the order of the file.

    >>> parse_eqn('''
    ...     old hit  d
    ...     old hit  (1-d)*g
    ...     old miss (1-d)*(1-g)
    ...     new fa   g
    ...     new cr   1-g
    ... ''').cells
    ('hit', 'miss', 'fa', 'cr')
    """
    if not isinstance(text, str):
        raise TypeError(f"parse_eqn takes the text of a model, not {type(text).__name__}: read_eqn takes a path")
    if "\0" in text:
        raise ValueError("this is not plain UTF-8 text: if it was saved as Unicode, pass encoding='utf-16'")
    numbered = enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1)
    lines = [(number, fields) for number, line in numbered if (fields := line.partition("#")[0].split(maxsplit=2))]
    if len(lines) > MAX_BRANCHES + 1:
        raise ValueError(f"there are {len(lines):,} lines, and the limit is {MAX_BRANCHES:,} branches")
    if len(lines) < 2:
        raise ValueError("there are no trees: each branch needs a line with its tree, its category and its equation")
    branches = {number: _branch(number, fields) for number, fields in lines[1:]}
    if _is_branch(lines[0][1], [one for one in branches.values() if one.tree == lines[0][1][0]]):
        branches = {lines[0][0]: _branch(*lines[0])} | branches
    _check_trees(branches)
    return processing_trees(tuple(branches.values()))


def _is_branch(first: list[str], same_tree: list[Branch]) -> bool:
    """A title can look like a branch. The first line is one if its tree needs it, or is complete with it."""
    if len(first) == 1 or not same_tree:
        return False
    try:
        return bool(wrong_total(same_tree)) or not wrong_total([*same_tree, _branch(1, first)])
    except ValueError:
        return False


def _branch(number: int, fields: list[str]) -> Branch:
    try:
        if len(fields) < 3:
            raise ValueError(
                f"expected a tree, a category and an equation, separated by spaces or tabs, but found "
                f"{' '.join(fields)[:200]!r} (a comment starts with #)"
            )
        if "\N{REPLACEMENT CHARACTER}" in "".join(fields):
            raise ValueError("a character cannot be read: if the file is not UTF-8, pass its encoding=, as in 'cp1252'")
        expression = equations.parse(fields[2].strip())
        check_free_names(equations.names(expression))
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None
    return Branch(fields[0], fields[1], expression)


def _check_trees(branches: dict[int, Branch]) -> None:
    trees: dict[str, dict[int, Branch]] = {}
    for number, branch in branches.items():
        trees.setdefault(branch.tree, {})[number] = branch
    # The smallest tree first: a mistyped tree name makes a tree of one line, and that line is the one to report.
    for tree, own in sorted(trees.items(), key=lambda item: len(item[1])):
        where = f"line {min(own)}" + (f" to line {max(own)}" if len(own) > 1 else "")
        if fault := wrong_total(list(own.values())):
            raise ValueError(f"{where}: the branches of tree {tree} {fault}; is a branch missing or mistyped?")
        if len({branch.category for branch in own.values()}) < 2:
            raise ValueError(f"{where}: tree {tree} has only one category")
