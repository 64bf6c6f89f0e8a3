"""Monte Carlo studies: a grid of conditions times replicates, run in blocks that are stored and never repeated."""

from kphi_jax.study.outcome import Failure
from kphi_jax.study.result import StudyResult
from kphi_jax.study.study import Study
from kphi_jax.study.summaries import Summary

__all__ = ["Failure", "Study", "StudyResult", "Summary"]
