"""`kphi study FILE.py --out DIR [--shard I/N]`."""

import argparse
import sys
import warnings
from typing import Any

from kphi_jax.inference.batch import KPhiWarning
from kphi_jax.loading import run_file
from kphi_jax.study.inventory import Shard
from kphi_jax.study.study import Study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.py", help="a file that defines one Study, or one that is named `study`")
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the study's folder; what it holds is not run again"
    )
    parser.add_argument("--shard", metavar="I/N", help="do only the I-th of N parts, counted from 0 or from 1")


def run(arguments: argparse.Namespace) -> int:
    """The exit status is 1 if a block of this shard failed."""
    part = Shard() if arguments.shard is None else Shard.read(arguments.shard)
    study = _study_in(arguments.file, run_file(arguments.file))
    with warnings.catch_warnings():
        # The printed result has the same notes.
        warnings.filterwarnings("ignore", r"the trial uses |[\d,]+ of [\d,]+ blocks failed", KPhiWarning)
        result = study.run(arguments.out, shard=arguments.shard)
    print(result)
    if part.of(result._finished).all():
        return 0
    for failure in result.failures[:1]:
        print(f"{failure}\n{failure.traceback}", file=sys.stderr)
    return 1


def _study_in(file: str, names: dict[str, Any]) -> Study:
    found = {name: value for name, value in names.items() if isinstance(value, Study)}
    if not found:
        raise ValueError(f"{file} defines no Study: assign one, as in `study = kp.Study(trial, grid, ...)`")
    if "study" not in found and len(set(map(id, found.values()))) > 1:
        raise ValueError(f"{file} defines the studies {', '.join(found)}: name the one to run `study`")
    return found.get("study") or next(iter(found.values()))
