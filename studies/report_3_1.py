"""Table 1 and Figures 1 and 2, from the results of section_3_1.py."""

import numpy as np
from layout import table
from matplotlib.figure import Figure

APPROXIMATIONS = {
    "a": "(a) mean weight",
    "b": "(b) largest weight",
    "c": "(c) Satterthwaite",
    "asym": "limit law",
    "boot": "bootstrap",
}
OUTPUTS = ["T1 asym", "T1 boot"]
OUTPUTS += [f"{name} {way}" for name in ("T2", "T3") for way in ("a", "b", "c as printed", "c", "asym", "boot")]


def write(result, folder):
    for number, model in enumerate(["(4)", "(6)"], 1):
        histograms(result, model).savefig(folder / f"paper-figure-{number}.png", dpi=80)
    tests = {output: result.uniformity(output) for output in OUTPUTS}
    sizes = {output: 100 * result.rejection_rate(output).estimate for output in OUTPUTS}
    ones = {output: 100 * result.share(output, 1).estimate for output in OUTPUTS if output.endswith("boot")}
    gaps = {
        output: [np.nanmax(np.abs(gap(result, output, cell))) for cell in result.cells]
        for output in OUTPUTS
        if not output.endswith(("asym", "boot"))
    }
    troubles = {
        "not converged": result.n_finished * result.share("converged", False).estimate,
        "on the boundary": result.n_finished * result.share("on_boundary").estimate,
        "largest count of NaN": np.max([test.n_nan for test in tests.values()], axis=0),
    }
    parts = [
        ("Table 1: p-values of the KS test of uniformity", {k: test.pvalue for k, test in tests.items()}, ".4f"),
        ("KS distances from the uniform law", {k: test.estimate for k, test in tests.items()}, ".3f"),
        ("Percentages of rejection at the 5% level", sizes, ".1f"),
        ("Largest distance of a Rao-Scott p-value from the limit law's", gaps, ".3f"),
        ("Percentages of bootstrap p-values that are exactly 1", ones, ".1f"),
        ("Samples with a failed or a boundary fit", troubles, ".0f"),
    ]
    columns = [f"{cell['model']}, n = {cell['n']}" for cell in result.cells]
    return [table(title, {"": list(rows)}, columns, list(rows.values()), style) for title, rows, style in parts]


def gap(result, output, cell):
    return result.values(output, **cell) - result.values(f"{output[:2]} asym", **cell)


def histograms(result, model):
    figure = Figure(figsize=(11, 6), layout="constrained")
    figure.suptitle(f"p-values under model {model} with n = 200; the line is the uniform density")
    panels = figure.subplots(3, len(APPROXIMATIONS), sharex=True, sharey=True)
    for statistic, row in zip(["T1", "T2", "T3"], panels, strict=True):
        for (way, title), panel in zip(APPROXIMATIONS.items(), row, strict=True):
            if f"{statistic} {way}" not in OUTPUTS:
                panel.set_axis_off()
                continue
            values = result.values(f"{statistic} {way}", model=model, n=200)
            # The edges lie between the bootstrap's possible values, so that rounding cannot move one to another bar.
            edges = np.r_[0, np.arange(1, 20) / 20 - 5e-4, 1]
            panel.hist(values[~np.isnan(values)], edges, density=True, color="#7a9cc6", edgecolor="white", lw=0.4)
            panel.axhline(1, color="black", lw=0.8)
            panel.set_title(f"$T_{statistic[1]}$: {title}", fontsize=10)
            panel.set(xlim=(0, 1), xticks=[0, 0.5, 1])
            panel.spines[["top", "right"]].set_visible(False)
    panels[0, 3].tick_params(labelleft=True)
    figure.supxlabel("p-value", fontsize=10)
    figure.supylabel("density", fontsize=10)
    return figure
