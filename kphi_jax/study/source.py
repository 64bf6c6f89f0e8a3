"""The source text of a function, and the names that it takes from around it."""

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any


def source_text(function: FunctionType) -> str:
    """Its text without the indentation, or its bytecode where Python kept no text, as at the plain prompt."""
    # All code from `exec` has this file name, under which Python 3.13 keeps the text of its `-c` command.
    if function.__code__.co_filename != "<string>":
        with contextlib.suppress(OSError, TypeError, SyntaxError, ValueError):
            return _lambda_text(function) if function.__name__ == "<lambda>" else _definition_text(function)
    return "\n".join(_bytecode(function.__code__))


def _definition_text(function: FunctionType) -> str:
    return textwrap.dedent(inspect.getsource(function)).rstrip()


def _lambda_text(function: FunctionType) -> str:
    """The lambda alone: the rest of its line may hold the grid or the number of replicates."""
    tree = ast.parse("".join(inspect.findsource(function)[0]))
    line = function.__code__.co_firstlineno
    (node,) = (one for one in ast.walk(tree) if isinstance(one, ast.Lambda) and one.lineno == line)
    return ast.unparse(node)


def _bytecode(code: CodeType) -> Iterator[str]:
    yield f"bytecode {code.co_code.hex()} of {code.co_varnames} with {code.co_names + code.co_freevars}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bytecode(constant)
        else:  # the order of a set differs from process to process
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def enclosed(function: FunctionType) -> dict[str, Any]:
    """The variables that it takes from the functions around it."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def globals_used(function: FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
