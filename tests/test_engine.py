import os
import signal
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from zoo import RAO, linkage, three_alleles

import kphi_jax as kp
from kphi_jax.core.lanes import tiles
from kphi_jax.engine import parallel

K2 = kp.KPhi(2)


def script(code, **environment):
    prelude = (
        "import jax, numpy as np, kphi_jax as kp\nfit = kp.fit(kp.models.linkage(), [125, 18, 20, 34], kp.KPhi(2))\n"
    )
    kept = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)]
    return subprocess.Popen(command, env=kept | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def compilations():
    events = []

    def listen(event, duration, **details):
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_new_counts_sizes_seeds_and_exponents_do_not_recompile(compilations):
    @kp.model(theta=kp.Interval(0, 1))  # a new one, so that no earlier test has compiled any of it
    def model(theta):
        return jax.numpy.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4

    def analyse(n, rows, resamples, seed, tau):
        counts = model.sample({"theta": 0.3}, n, size=rows, rng=seed)
        kp.gof(kp.fit(model, counts, kp.KPhi(tau)), n_resamples=resamples, rng=seed)

    for n, rows, resamples in [(50, (), 999), (20, 3, 99)]:
        analyse(n, rows, resamples, 0, 1.77)
    assert compilations
    compilations.clear()
    for seed, (n, rows, resamples) in enumerate([(77, (), 5), (10**9, (), 12345), (3, 17, 200), (900, (2, 5), 5000)]):
        analyse(n, rows, resamples, seed + 1, 1.2 + seed / 20)
    assert not compilations


def test_results_do_not_depend_on_the_number_of_cores(monkeypatch):
    fit, nulls = kp.fit(linkage, [[12, 2, 3, 1], [20, 9, 8, 1]], K2), []
    for cores in (1, 5):
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        nulls.append(kp.gof(fit, n_resamples=100_000, keep_null=True, rng=1).null_distribution)
    np.testing.assert_array_equal(*nulls)


def test_several_devices_all_work_and_give_the_same_result():
    code = """
        from kphi_jax.engine.resampler import Resampler
        used, draw = set(), Resampler.draw
        Resampler.draw = lambda *call: (counts := draw(*call), used.update(counts.devices()))[0]
        print(float(kp.gof(fit, n_resamples=3_000_000, rng=5).pvalue), len(used), jax.config.jax_enable_x64)
    """
    out, err = script(code, XLA_FLAGS="--xla_force_host_platform_device_count=3", JAX_PLATFORMS="cpu").communicate()
    expected = kp.gof(kp.fit(linkage, RAO, K2), n_resamples=3_000_000, rng=5).pvalue
    assert out.split() == [str(expected), "3", "False"], err


def test_the_accelerator_layout_gives_the_same_numbers_and_lowers_for_cuda(monkeypatch):
    """Run on the CPU: one tile for the whole buffer, and only sums and stragglers are fetched."""
    from kphi_jax.engine import bootstrap

    def analyse():
        fit = kp.fit(linkage, [20, 2, 1, 2], kp.KPhi(1.5))
        small = kp.fit(linkage.fix(theta=0.5), fit.counts, fit.divergence)
        test, nested = kp.gof(fit, n_resamples=999, rng=0), kp.compare_nested(small, fit, n_resamples=999, rng=0)
        low = kp.confint(fit, method="percentile", n_resamples=999, rng=0).low["theta"]
        return [*test.null_distribution, test.pvalue, nested.pvalue, low, kp.gof(fit, stop_after=9, rng=0).pvalue]

    def recording(*arguments, **options):
        kernel = tiled(*arguments, **options)

        def call(*inputs):
            lowered[kernel] = (
                lowered.get(kernel) or kernel.jitted.trace(*inputs).lower(lowering_platforms=("cuda",)).as_text()
            )
            return kernel(*inputs)

        return call

    expected, lowered, tiled = analyse(), {}, tiles.tiled
    for name, module in list(sys.modules.items()):
        for attribute, replacement in [("on_cpu", lambda: False), ("tiled", recording)]:
            if name.startswith("kphi_jax") and hasattr(module, attribute):
                monkeypatch.setattr(module, attribute, replacement)
    monkeypatch.setattr(bootstrap, "block_strips", lambda model: 8)
    np.testing.assert_allclose(analyse(), expected, atol=1e-9)
    assert len(lowered) >= 5 and not any("custom_call" in text or "xla_cpu" in text for text in lowered.values())


def test_a_long_call_shows_a_bar_and_stops_on_ctrl_c():
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = script(f"{listen}; kp.gof(fit, n_resamples=10**12, keep_null=False)")
    try:
        shown = ""
        while "resampling" not in shown and process.poll() is None:
            shown += process.stderr.read(1)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    finally:
        process.kill()


def test_memory_does_not_grow_with_the_resamples():
    fit = kp.fit(linkage, RAO, K2)
    kp.gof(fit, n_resamples=10**6, keep_null=False)
    tracemalloc.start()
    kp.gof(fit, n_resamples=2 * 10**7, keep_null=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6 * (parallel.cores() + 1)  # a byte for each resample would be 2e7


def test_the_users_jax_settings_neither_matter_nor_change():
    with (
        jax.enable_x64(False),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
    ):
        fit = kp.fit(linkage, RAO, K2)
        assert fit.params["theta"] == pytest.approx(121 / 197, rel=1e-14) and kp.gof(fit, rng=0).n_failed == 0
        assert jax.numpy.zeros(1).dtype == np.float32


def test_calls_from_several_threads():
    def analyse(seed):
        counts = three_alleles.sample({"t": [0.5, 0.3, 0.2]}, 80, rng=seed)
        return kp.gof(kp.fit(three_alleles, counts, K2), rng=seed).pvalue

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(analyse, range(8))) == list(map(analyse, range(8)))
