import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from zoo import RAO, die, linkage

import kphi_jax as kp


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def test_the_rootograms_bars_hang_from_the_expected_counts(ax):
    money = kp.model(cells=["$0-$9", r"$\bad{$", "more"])(lambda: [0.25, 0.25, 0.5])
    assert kp.fit(money, [16, 36, 48], kp.KPhi(2)).plot(ax) is ax
    np.testing.assert_allclose([bar.get_y() for bar in ax.patches], [1, -1, 50**0.5 - 48**0.5])
    assert [text.get_text() for text in ax.texts] == ["-1.8", "+2.2", "-0.3"]


@pytest.mark.parametrize("method", ["bootstrap", "exact"])
def test_the_null_distribution_and_the_limit_are_densities(method, ax):
    test = kp.gof(kp.fit(linkage, RAO, kp.KPhi(2)), method=method, keep_null=True, rng=0)
    limit, observed = test.plot(ax).lines
    width = ax.patches[0].get_width()
    assert sum(bar.get_height() for bar in ax.patches) * width == pytest.approx(1, abs=0.003)
    assert limit.get_ydata().sum() * width == pytest.approx(1, abs=0.01)
    assert observed.get_xdata()[0] == test.statistic


def test_calibration_shows_the_excess_of_rejections(ax):
    line = kp.plot_calibration([0.1, 0.1, np.nan, 0.1, 0.9], ax).lines[-1]
    assert np.interp(0.2, *line.get_data()) == pytest.approx(0.55)


def test_a_power_curve_rises_with_n(ax):
    result = kp.power(linkage, [0.6, 0.1, 0.1, 0.2], [400, 100, 200], kp.KPhi(2))
    np.testing.assert_array_equal(result.plot(ax).lines[-1].get_ydata(), np.sort(result.power))


def test_comparisons_show_their_intervals_and_scores(ax):
    even = kp.model()(lambda: np.ones(3) / 3)
    fits = [kp.fit(model, [48, 35, 17], kp.KPhi(2)) for model in (die, even)]
    result = kp.compare(*fits)
    np.testing.assert_allclose(result.plot(ax).collections[0].get_segments()[0][:, 0], [result.low, result.high])
    selection = kp.select(fits)
    np.testing.assert_allclose(selection.plot(ax).collections[-1].get_offsets()[:, 0], selection.scores)


def test_a_missing_extra_is_named(monkeypatch):
    fit = kp.fit(linkage, RAO, kp.KPhi(2))
    for module, call, extra in [("matplotlib.pyplot", fit.plot, "plot"), ("pandas", fit.to_frame, "pandas")]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ImportError, match=f"extra `{extra}`"):
            call()
