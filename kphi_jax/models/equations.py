"""The arithmetic of a branch in an .eqn file: parsed into nested tuples, and never given to `eval`."""

import functools
import math
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

# A number, a parameter's name, or an operator with its operands.
Expression = float | str | tuple[Any, ...]

MAX_DEPTH = 50
MAX_POWER = 100
_TOKEN = re.compile(r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)|\*\*|\S")
_HINTS = {
    ",": "write decimals with a point",
    **dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}", "write a minus as -"),
}


def parse(text: str) -> Expression:
    """Sums and products of numbers, names and brackets, with division by numbers and whole powers."""
    parser = _Parser(text)
    expression = parser.sum(0)
    if parser.next:
        raise parser.unexpected("an operator such as *")
    return expression


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, list(_TOKEN.finditer(text))[::-1]

    @property
    def next(self) -> str:
        return self._tokens[-1].group() if self._tokens else ""

    def unexpected(self, wanted: str) -> ValueError:
        hint = f" ({_HINTS[self.next]})" if self.next in _HINTS else ""
        found = repr(self.next) if self.next else "its end"
        return ValueError(f"expected {wanted} in the equation {self._text[:200]!r}, but found {found}{hint}")

    def sum(self, depth: int) -> Expression:
        terms = [self._product(depth)]
        while self.next in ("+", "-"):
            sign = self._tokens.pop().group()
            terms.append(self._product(depth) if sign == "+" else ("-", self._product(depth)))
        return terms[0] if len(terms) == 1 else ("+", *terms)

    def _product(self, depth: int) -> Expression:
        factors = [self._power(depth)]
        while self.next in ("*", "/"):
            dividing = self._tokens.pop().group() == "/"
            factor = self._power(depth)
            if dividing and (any(names(factor)) or not evaluate(factor, {})):
                raise ValueError(f"the equation {self._text[:200]!r} may divide only by a number other than 0")
            factors.append(1 / evaluate(factor, {}) if dividing else factor)
        return factors[0] if len(factors) == 1 else ("*", *factors)

    def _power(self, depth: int) -> Expression:
        base = self._atom(depth)
        if self.next not in ("^", "**"):
            return base
        self._tokens.pop()
        if not re.fullmatch("[0-9]{1,3}", self.next) or not 1 <= int(self.next) <= MAX_POWER:
            raise self.unexpected(f"a whole power from 1 to {MAX_POWER}")
        return ("^", base, float(self._tokens.pop().group()))

    def _atom(self, depth: int) -> Expression:
        if self._tokens and (kind := self._tokens[-1].lastgroup):
            text = self._tokens.pop().group()
            return float(text) if kind == "number" else text
        if self.next != "(":
            raise self.unexpected("a parameter, a number or a bracket")
        if depth == MAX_DEPTH:
            raise ValueError(f"brackets are nested more than {MAX_DEPTH} deep")
        self._tokens.pop()
        inner = self.sum(depth + 1)
        if self.next != ")":
            raise self.unexpected("a closing bracket")
        self._tokens.pop()
        return inner


def evaluate(expression: Expression, values: Mapping[str, Any]) -> Any:
    if not isinstance(expression, tuple):
        return values[expression] if isinstance(expression, str) else expression
    symbol, *operands = expression
    parts = [evaluate(operand, values) for operand in operands]
    if symbol == "^":
        return math.prod([parts[0]] * int(parts[1]))
    return -parts[0] if symbol == "-" else functools.reduce(operator.add if symbol == "+" else operator.mul, parts)


def names(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from names(operand)


def factors(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, tuple) and expression[0] == "*":
        for operand in expression[1:]:
            yield from factors(operand)
    else:
        yield expression
