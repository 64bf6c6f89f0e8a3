"""The `kphi` command."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from kphi_jax import models
from kphi_jax.core.divergences import ML, KPhi
from kphi_jax.core.model import Model
from kphi_jax.inference.batch import quietly
from kphi_jax.inference.fitting import fit
from kphi_jax.inference.goodness import METHODS, gof
from kphi_jax.loading import run_file
from kphi_jax.study import command as study_command


def _hardy_weinberg(cells: int) -> Model:
    alleles = math.isqrt(2 * cells)
    if alleles < 2 or alleles * (alleles + 1) // 2 != cells:
        raise ValueError(f"hardy_weinberg needs a count for each genotype (3, 6, 10, 15, ...), not {cells} counts")
    return models.hardy_weinberg(alleles)


# Each takes the number of counts.
BUILT_IN: dict[str, Callable[[int], Model]] = {
    "linkage": lambda _: models.linkage(),
    "hardy_weinberg": _hardy_weinberg,
    "abo": lambda _: models.abo(),
    "benford": lambda cells: models.benford(len(str(cells))),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="kphi", description="Fit and test multinomial models by minimum divergence.")
    commands = parser.add_subparsers(required=True, dest="command")
    test = commands.add_parser("gof", help="fit a model to counts, and test the fit")
    test.add_argument("model", metavar="MODEL", help=f"{', '.join(BUILT_IN)}, or FILE.py:NAME")
    test.add_argument("counts", metavar="COUNT", nargs="+", help="one for each of the model's cells, in its order")
    divergence = test.add_mutually_exclusive_group(required=True)
    divergence.add_argument("--tau", type=float, help="use the K_phi-divergence with this tau")
    divergence.add_argument("--ml", action="store_true", help="use maximum likelihood and G2")
    test.add_argument("--method", choices=METHODS, default="bootstrap", help="default: bootstrap")
    test.add_argument("--resamples", type=float, default=9999, help="default: 9999")
    test.add_argument("--seed", type=int, help="default: a fresh one, which is printed")
    test.add_argument("--json", action="store_true", help="print JSON, with null for NaN")
    test.set_defaults(run=_run_gof)
    study = commands.add_parser("study", help="run a Monte Carlo study, or one shard of it")
    study_command.add_arguments(study)
    study.set_defaults(run=study_command.run)
    return parser


def _find_model(name: str, cells: int) -> Model:
    if built_in := BUILT_IN.get(name.replace("-", "_")):
        return built_in(cells)
    path, _, attribute = name.rpartition(":")
    if not path:
        raise ValueError(f"the model {name!r} is unknown: use one of {', '.join(BUILT_IN)}, or FILE.py:NAME")
    defined = {key: value for key, value in run_file(path).items() if isinstance(value, Model)}
    if attribute not in defined:
        raise ValueError(f"{path} defines no model named {attribute!r} (its models: {', '.join(defined) or 'none'})")
    try:
        _ = defined[attribute].cells  # the model's own code runs only now
    except Exception as error:
        raise ValueError(f"{name}: {type(error).__name__}: {error}") from error
    return defined[attribute]


def _count(text: str) -> int | float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"counts must be numbers separated by spaces, but one is {text!r}") from None


def _strict(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _strict(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _run_gof(arguments: argparse.Namespace) -> int:
    counts = [_count(text) for text in arguments.counts]
    divergence = ML() if arguments.ml else KPhi(arguments.tau)
    with quietly():  # the notes are printed
        fitted = fit(_find_model(arguments.model, len(counts)), counts, divergence)
        if not fitted.converged:
            raise ValueError(f"the fit failed: {fitted.status.message}")
        test = gof(
            fitted, method=arguments.method, n_resamples=arguments.resamples, keep_null=False, rng=arguments.seed
        )
    if arguments.json:
        notes = list(dict.fromkeys(fitted.notes + test.notes))
        print(json.dumps(_strict({"model": fitted.model.name} | fitted.to_dict() | test.to_dict() | {"notes": notes})))
    else:
        print(fitted, test, sep="\n\n")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return arguments.run(arguments)
    except (ValueError, TypeError, OSError) as error:
        print("kphi: error:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("kphi: stopped", file=sys.stderr)
        return 130
