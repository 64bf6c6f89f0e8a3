"""The study beside this file was stored in format 1, with its last block failed. Never write `store` again."""

import numpy as np

import kphi_jax as kp
from kphi_jax.study import Study


def trial(rng, size, n, model, divergence, probs, law):
    return {"count": 10 * n + np.arange(size), "uniform": rng.random((size, 2)), "word": np.full(size, law)}


grid = {
    "n": [1, 2],
    "model": [kp.models.linkage()],
    "divergence": [kp.KPhi(1.5)],
    "probs": [[0.25, 0.75]],
    "law": {"flat": "uniform"},
}
study = Study(trial, grid, n_replicates=3, seed=2024, block=2)
