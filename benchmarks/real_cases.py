"""Checks the ready-made models against independently recomputed fits, and times the default test on each.

    python benchmarks/real_cases.py CASES.json [ID ...]

The file has a list "cases". Each case has an "id", "counts" and "models", and each model a "name" and the "recomputed"
"G2" and "df", with "parameters", "theta", "se_observed", "se_expected" and "min_K_tau2" where they are known.
The exit status is 1 if any figure is missed.
"""

import argparse
import json
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kphi_jax as kp
from kphi_jax import families, models

G2_TOLERANCE, RELATIVE_TOLERANCE, FAILED_SHARE = 1e-6, 1e-5, 1e-3
BINNED = {
    "exponential": families.Exponential(), "weibull": families.Weibull(), "lognormal": families.LogNormal(),
    "gamma": families.Gamma(), "lomax": families.Lomax(), "poisson": families.Poisson(),
    "geometric": families.Geometric(), "negative_binomial": families.NegativeBinomial(),
    "zero_inflated_poisson": families.ZeroInflated(families.Poisson()),
}  # fmt: skip
TWO_HIGH_THRESHOLDS = "".join(
    f"old{i} hit_{i} Do\nold{i} hit_{i} (1-Do)*g{i}\nold{i} miss_{i} (1-Do)*(1-g{i})\n"
    f"new{i} false_alarm_{i} (1-Dn)*g{i}\n"
    f"new{i} correct_rejection_{i} Dn\nnew{i} correct_rejection_{i} (1-Dn)*(1-g{i})\n"
    for i in range(1, 6)
)


class Problem(NamedTuple):
    name: str
    model: kp.Model
    counts: Any
    reference: dict[str, Any]
    theta: Callable[[np.ndarray], Any] = lambda flat: flat  # the file's parameters from ours


def problems(case: dict[str, Any]) -> Iterator[Problem]:
    for entry in case["models"]:
        yield problem(case, entry["name"], entry["recomputed"])
    if variant := case.get("deductible_variant"):
        for name, reference in variant["fits"].items():
            yield problem(case | {"id": case["id"] + " deductible", "counts": variant["counts"]}, name, reference)
    if people := case.get("individuals"):
        reference = {"G2": [one["G2"] for one in people["recomputed"]["fits"]], "df": 3}
        yield Problem(f"{case['id']} individuals", models.parse_eqn(TWO_HIGH_THRESHOLDS), people["counts"], reference)


def problem(case: dict[str, Any], name: str, reference: dict[str, Any]) -> Problem:
    counts, title = case["counts"], f"{case['id']} {name}"
    if name in BINNED:
        edges = [0, *case.get("cuts", range(1, len(counts))), np.inf][-len(counts) - 1 :]
        conversions = {
            "lomax": lambda flat: np.array([1, flat[0]]) / flat[1],
            "negative_binomial": lambda flat: np.array([1 / flat[1], flat[0]]),
        }
        model = models.binned(BINNED[name], edges, truncated=edges[0] > 0)
        return Problem(title, model, counts, reference, conversions.get(name, lambda flat: flat))
    if name.endswith("_classes"):
        model = models.latent_class([2] * len(case["cells"][0]), len(reference["class_shares"]))
        places = [model.space.labels.index(latent_label(one)) for one in reference["parameters"]]
        return Problem(title, model, counts, reference, lambda flat: flat[places])
    if name.startswith("hardy_weinberg"):
        model = models.hardy_weinberg(list(dict.fromkeys("".join(case["cells"]))))
        return Problem(title, model, dict(zip(case["cells"], counts, strict=True)), reference, lambda flat: flat[:-1])
    builders = {
        "linkage": models.linkage,
        "independence": lambda: models.independence([5, 5]),
        "quasi_independence": lambda: models.quasi_independence(5),
        "quasi_symmetry": lambda: models.quasi_symmetry(5),
        "two_high_threshold": lambda: models.parse_eqn(TWO_HIGH_THRESHOLDS),
        "benford": lambda: models.benford(2),
    }
    return Problem(title, builders[name](), counts, reference)


def latent_label(name: str) -> str:
    if found := re.fullmatch(r"P\((\w+)=(\d+)\|class(\d+)\)", name):
        return f"{found[1]}[{int(found[3]) - 1}, {int(found[2]) - 1}]"
    return f"shares[{int(name[1:]) - 1}]"


def parameter_error(one: Problem, fit: kp.Fit) -> float:
    """The largest relative error among the estimates and standard errors that the file gives."""
    reference, flat = one.reference, fit.estimates[0]
    if "theta" not in reference:
        return 0.0
    pairs = [(one.theta(flat), reference["theta"])]
    jacobian = np.column_stack([one.theta(flat + 1e-30j * step).imag * 1e30 for step in np.eye(len(flat))])
    for key, kind in (("se_observed", "observed"), ("se_expected", "model")):
        if key in reference:
            pairs.append((np.diag(jacobian @ np.nan_to_num(fit.cov(kind)) @ jacobian.T) ** 0.5, reference[key]))
    if robust := reference.get("min_K_tau2"):
        pairs.append((one.theta(kp.fit(one.model, one.counts, kp.KPhi(2)).estimates[0]), robust["theta"]))
    return max(np.nan_to_num(np.abs(ours / theirs - 1), nan=np.inf).max() for ours, theirs in pairs)


def run(one: Problem, clock: Callable[[], float]) -> bool:
    def timed(call: Callable[[], Any]) -> tuple[Any, float]:
        began = clock()
        return call(), clock() - began

    fit, fit_time = timed(lambda: kp.fit(one.model, one.counts, kp.ML()))
    _, first_time = timed(lambda: kp.gof(fit, rng=0))
    test, warm_time = timed(lambda: kp.gof(fit, rng=1))
    g2_error, error = np.abs(test.statistic - one.reference["G2"]).max(), parameter_error(one, fit)
    failed = np.max(test.n_failed)
    right = g2_error < G2_TOLERANCE and error < RELATIVE_TOLERANCE and np.all(fit.df == one.reference["df"])
    right = right and failed < FAILED_SHARE * np.min(test.n_resamples)
    print(
        f"| {one.name} | {np.sum(test.statistic):.4f} | {np.sum(fit.df)} | {g2_error:.0e} | {error:.0e} "
        f"| {fit_time:.1f} | {first_time:.1f} | {warm_time:.3f} | {failed} |{'' if right else ' MISSED'}",
        flush=True,
    )
    return bool(right)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("ids", nargs="*", help="run only the fits whose name contains one of these")
    parser.add_argument("--cpu", action="store_true", help="time the CPU and not the wall, for a busy machine")
    options = parser.parse_intermixed_args()
    clock = time.process_time if options.cpu else time.perf_counter
    warnings.simplefilter("ignore", kp.KPhiWarning)
    print(
        "| Fit | G² | df | G² error | Estimates and SEs | First fit, s | First gof, s | Next gof, s | Failed refits |"
    )
    print("| --- " * 9 + "|")
    every = (one for case in json.loads(options.cases.read_text("utf-8"))["cases"] for one in problems(case))
    results = [run(one, clock) for one in every if any(part in one.name for part in options.ids or [""])]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
