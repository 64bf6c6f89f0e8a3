"""Confidence intervals that hold under a wrong model."""

from kphi_jax.inference.intervals.confint import ConfidenceIntervals, confint

__all__ = ["ConfidenceIntervals", "confint"]
