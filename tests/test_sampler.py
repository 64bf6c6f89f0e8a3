import jax
import numpy as np
import oracle
import pytest
from scipy import stats
from zoo import linkage

import kphi_jax as kp
from kphi_jax.core import alias
from kphi_jax.core.binomial import Hat
from kphi_jax.core.groups import Groups
from kphi_jax.core.lanes import STRIP
from kphi_jax.core.philox import philox
from kphi_jax.core.precision import float64
from kphi_jax.core.sampling import chain_of
from kphi_jax.engine.resampler import Resampler, plan_blocks

KEY = np.array([1, 2], np.uint64)
RARE = 1e-5  # the chance that a correct sampler fails one comparison


def draw(probs, totals, count, tables, sizes=None, capacity=256):
    groups = Groups(sizes or (len(probs),))
    resampler = Resampler(groups, np.array([probs] * 2, float), np.array([totals] * 2, float), KEY, 10**9 * tables)
    blocks, _ = plan_blocks(np.array([0]), 0, count, capacity, resampler.by_row)
    with float64():
        return np.concatenate([np.asarray(resampler.draw(block, capacity))[: block.size] for block in blocks])[:count]


def chi2_pvalue(observed, expected):
    enough = expected >= 5
    observed, expected = (np.append(one[enough], one[~enough].sum()) for one in (observed, expected))
    kept = expected > 0
    assert not observed[~kept].any()
    return stats.chi2.sf(np.sum((observed - expected)[kept] ** 2 / expected[kept]), kept.sum() - 1)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (0xFFFFFFFF, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    ],
)
def test_philox_gives_the_known_answers_of_random123(word, expected):
    assert philox(np.full(2, word, np.uint64), tuple(np.full(4, word, np.uint64))) == expected


@pytest.mark.parametrize("tables", [False, True])
@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.5), (19, 0.5), (20, 0.5), (50, 0.22), (1000, 0.997), (10**4, 0.3), (10**12, 3e-12)]
)
def test_binomials_follow_the_exact_pmf(n, p, tables):
    drawn = draw([p, 1 - p], [n], 2_000_000, tables)[:, 0].astype(int)
    support = np.arange(min(n, 10**4) + 1)
    assert chi2_pvalue(np.bincount(drawn, minlength=len(support)), len(drawn) * stats.binom.pmf(support, n, p)) > RARE


@pytest.mark.parametrize("tables", [False, True])
def test_the_joint_distribution_is_multinomial(tables):
    probs, cells = [0.45, 0.05, 0.3, 0.2], oracle.outcomes(40, 4)
    codes = draw(probs, [40], 1_000_000, tables).astype(int) @ [41**2, 41, 1, 0]
    observed = np.bincount(codes, minlength=41**3)[cells @ [41**2, 41, 1, 0]]
    assert observed.sum() == len(codes)
    assert chi2_pvalue(observed, len(codes) * stats.multinomial.pmf(cells, 40, probs)) > RARE


@pytest.mark.parametrize("n", [10**10, 2**53])
def test_huge_samples_are_normal_and_use_every_whole_number(n):
    counts = linkage.sample({"theta": 0.5}, n, size=50_000, rng=0)
    assert (counts.sum(axis=1) == n).all()
    for cell, p in enumerate(oracle.linkage(0.5)):
        assert stats.kstest((counts[:, cell] - n * p) / np.sqrt(n * p * (1 - p)), "norm").pvalue > RARE
        assert stats.chisquare(np.bincount(counts[:, cell] % 4)).pvalue > RARE


@pytest.mark.parametrize("tables", [False, True])
def test_impossible_cells_are_never_drawn_and_groups_are_independent(tables):
    counts = draw([0, 0.6, 0, 0.4, 0, 1e-9, 1 - 1e-9, 0.5, 0.5], [300, 5, 300], 200_000, tables, (5, 2, 2))
    assert not counts[:, [0, 2, 4]].any()
    assert (Groups((5, 2, 2)).totals(counts) == [300, 5, 300]).all()
    assert stats.pearsonr(counts[:, 1], counts[:, 7]).pvalue > RARE


@pytest.mark.parametrize("tables", [False, True])
def test_resamples_do_not_depend_on_the_size_of_blocks(tables):
    first, second = (draw([0.45, 0.05, 0.3, 0.2], [200], 40 * STRIP + 5, tables, capacity=size) for size in (4, 256))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("n", "p"), [(20, 0.5), (50, 0.22), (1000, 0.01), (10**6, 1e-5), (10**9, 0.4)])
def test_the_rejection_hat_covers_the_pmf_which_is_computed_exactly(n, p):
    with float64():
        hat = Hat.over(np.float64(n), np.float64(p))
        distance, ceiling = map(np.asarray, hat.propose(np.linspace(1e-3, 1 - 1e-3, 20001)))
        mode, log_mass = float(hat.mode), np.asarray(hat.log_mass(distance))
    ratio = stats.binom.pmf(mode + distance, n, p) / stats.binom.pmf(mode, n, p)
    assert np.all(ratio <= ceiling)
    np.testing.assert_allclose(np.exp(log_mass[ratio > 1e-30]), ratio[ratio > 1e-30], rtol=1e-8)


def test_alias_tables_hold_the_pmf_to_rounding_error():
    groups = Groups((3,))
    chain = chain_of(groups, np.array([0.3, 0.5, 0.2]), np.array([900.0]))
    layout = alias.plan_tables(groups, chain)
    entries, width = alias.build_tables(layout, chain), int(layout.width[1, 0])
    for table in range(int(layout.tables[1, 0])):
        aliases, thresholds = np.divmod(entries[int(layout.first[1, 0]) + table * width :][:width], 2**42)
        pmf = (thresholds / 2**42 + np.bincount(aliases, 1 - thresholds / 2**42, width)) / width
        trials = layout.fewest[1] + table * layout.stride[1]
        np.testing.assert_allclose(
            pmf, stats.binom.pmf(layout.lowest[1, 0] + np.arange(width), trials, 2 / 7), atol=1e-13, rtol=0
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda: 7,
        lambda: np.random.default_rng(7),
        lambda: np.random.SeedSequence(7),
        lambda: jax.random.key(7),
        lambda: jax.random.PRNGKey(7),
    ],
)
def test_every_kind_of_rng_repeats(make):
    first, second, other = (linkage.sample({"theta": 0.5}, 1000, size=3, rng=rng) for rng in (make(), make(), 8))
    assert np.array_equal(first, second) and not np.array_equal(first, other)


def test_data_and_resamples_from_the_same_seed_are_unrelated():
    counts = linkage.sample({"theta": 0.5}, 10**4, size=2000, rng=0)
    test = kp.gof(kp.fit(linkage, counts, kp.KPhi(2)), n_resamples=1, keep_null=True, rng=0)
    assert stats.spearmanr(test.statistic, test.null_distribution[:, 0]).pvalue > RARE
