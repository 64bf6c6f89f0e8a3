"""Reading .eqn files."""

import re

import numpy as np
import pytest

import kphi_jax as kp
from kphi_jax.models import parse_eqn, read_eqn

BODY = """\
old hit d
old hit (1-d)*g
old miss (1-d)*(1-g)
new fa (1-d)*g
new cr d
new cr (1-d)*(1-g)
"""
SAVED = {
    "plain": BODY.encode(),
    "count": f"6\n{BODY}".encode(),
    "stale count": f"4\n{BODY}".encode(),
    "comment": f"# two high thresholds\n{BODY}".encode(),
    "title": f"Two high thresholds, after Snodgrass & Corwin (1988)\n{BODY}".encode(),
    "title like a branch": f"Two high thresholds\n{BODY}".encode(),
    "title that starts with a tree": f"old and new\n{BODY}".encode(),
    "title in another encoding": f"Modell für Bröder\n{BODY}".encode("cp1252"),
    "windows": BODY.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": BODY.replace("\n", "\r").rstrip().encode(),
    "tabs": BODY.replace(" ", "\t").replace("\n", "\t\t\n").encode(),
    "loose": ("\n\n" + BODY.replace("\n", "  # note\n \n  ").replace("*", " * ").replace("-", " - ")).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_model(form, tmp_path):
    (path := tmp_path / "model.eqn").write_bytes(SAVED[form])
    assert read_eqn(path) is parse_eqn(BODY)


def test_another_encoding_is_asked_for(tmp_path):
    (path := tmp_path / "model.eqn").write_bytes(BODY.encode("utf-16"))
    with pytest.raises(ValueError, match=r"model\.eqn.*utf-16"):
        read_eqn(path)
    assert read_eqn(path, encoding="utf-16") is parse_eqn(BODY)
    path.write_bytes(BODY.replace("miss", "überhört").encode("cp1252"))
    with pytest.raises(ValueError, match=r"line 3.*encoding"):
        read_eqn(path)


def test_the_fit_has_the_closed_form():
    fit = kp.fit(parse_eqn(BODY), {"cr": 70, "fa": 30, "hit": 40, "miss": 10}, kp.ML())
    assert fit.params == pytest.approx({"d": 0.8 - 0.3, "g": 0.3 / 0.5})
    assert fit.model.groups == (2, 2)


def test_constants_powers_and_sums():
    model = parse_eqn("t a .25*p^2 + 1/4*p**2\nt b 5e-1*p*p\nt c 2*p*(1-p)\nt d (1 - p)^2")
    np.testing.assert_allclose(model.probs(p=0.2), [0.02, 0.02, 0.32, 0.64])


def test_a_first_branch_of_probability_zero_is_no_title():
    assert parse_eqn("t never 0\nt yes p\nt no 1-p").cells == ("never", "yes", "no")


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("2 11 b\n2 10 1-b\n1 9 a\n1 02 1-a", ("02", "9", "10", "11")),
        ("x 4 b\nx 3 1-b\ny 1 a\ny 2 1-a", ("1", "2", "3", "4")),
        ("x yes b\ny no 1-a\nx no 1-b\ny yes a", ("x,yes", "x,no", "y,no", "y,yes")),
    ],
)
def test_the_order_of_the_cells(text, cells):
    model = parse_eqn(text)
    assert model.cells == cells
    assert sorted(model.probs(a=0.1, b=0.3)) == pytest.approx([0.1, 0.3, 0.7, 0.9])


def test_a_tree_without_observations_lowers_the_degrees_of_freedom():
    model = parse_eqn("".join(f"{tree} {tree}+ p\n{tree} {tree}- 1-p\n" for tree in "abc"))
    fit = kp.fit(model, [[3, 7, 5, 5, 4, 6], [3, 7, 5, 5, 0, 0]], kp.ML())
    assert fit.df.tolist() == [2, 1]
    np.testing.assert_allclose(fit.params["p"], 0.4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("old miss", "line 4: expected a tree, a category and an equation"),
        ("old miss (1-d)*(1-g", "line 4: expected a closing bracket"),
        ("old miss (1-d)(1-g)", "line 4: expected an operator"),
        ("old miss (1-d)*", "line 4: expected a parameter"),
        ("old miss 0,5*(1-d)", "line 4: .*decimals with a point"),
        ("old miss (1–d)*(1-g)", "line 4: .*minus"),
        ("old miss (1-d)/g", "line 4: .*divide only by a number"),
        ("old miss (1-d)^g", "line 4: .*whole power"),
        ("old miss print('x')", "line 4: expected an operator"),
        ("old miss " + "(" * 999, "line 4: brackets are nested"),
        ("old miss (1-d)*(1-start)", "line 4: the name 'start' is taken"),
        ("old miss (1-d)*(1-G)", "line 2 to line 4: the branches of tree old sum to"),
        ("odl miss (1-d)*(1-g)", "line 4: the branches of tree odl sum to"),
        ("old hit (1-d)*(1-g)", "tree old has only one category"),
    ],
)
def test_a_malformed_file_gets_its_line_and_the_cause(line, cause):
    with pytest.raises(ValueError, match=cause):
        parse_eqn("6\n" + BODY.replace("old miss (1-d)*(1-g)", line))


def test_a_malformed_first_branch_is_not_taken_for_a_title():
    with pytest.raises(ValueError, match="line 1: expected a parameter"):
        parse_eqn(BODY.replace("old hit d", "old hit d*"))


@pytest.mark.parametrize("text", ["", "6\n", "# nothing\n\n"])
def test_an_empty_file(text):
    with pytest.raises(ValueError, match="no trees"):
        parse_eqn(text)


def random_tree(rng, values, depth):
    """The branches of a tree, each as its factors and its probability at the values."""
    if depth == 0:
        return [([], 1.0)]
    name = rng.choice([*values, "0.25"])
    chance = values.get(name, 0.25)
    return [
        ([factor, *factors], share * rest)
        for factor, share in [(name, chance), (f"(1-{name})", 1 - chance)]
        for factors, rest in random_tree(rng, values, rng.integers(depth))
    ]


@pytest.mark.parametrize("seed", range(10))
def test_random_trees_have_the_probabilities_of_their_branches(seed):
    rng = np.random.default_rng(seed)
    values, lines, expected = dict(zip(["a", "D_1", "g2"], rng.random(3), strict=True)), [], {}
    for tree in "xyz":
        for number, (factors, chance) in enumerate(random_tree(rng, values, 4)):
            category, gap = f"{tree}{number % 3}", rng.choice([" ", "\t", "  "])
            lines.append(gap.join([tree, category, rng.choice(["*", " * "]).join(rng.permutation(factors))]))
            expected[category] = expected.get(category, 0) + chance
    model = parse_eqn(rng.choice(["\n", "\r\n", "\n\n"]).join(rng.permutation(lines)))
    probs = model.probs(**{name: values[name] for name in model.space.domains})
    assert dict(zip(model.cells, probs, strict=True)) == pytest.approx(expected)


def test_damaged_text_gives_a_model_or_a_message_with_its_line():
    rng, outcomes = np.random.default_rng(0), []
    scraps = [*"()*+-/^.#\n\r\t 019dge_é²٣\ufeff\x0c'[,", "", "**", "1e999", "/0", "^99999", "^0", "9" * 5000, "nan"]
    for _ in range(5000):
        text = BODY
        for _ in range(rng.integers(1, 4)):
            place = rng.integers(len(text))
            text = text[:place] + scraps[rng.integers(len(scraps))] + text[place + rng.integers(3) :]
        try:
            outcomes.append(isinstance(parse_eqn(text), kp.Model))
        except ValueError as error:
            assert re.match(r"line \d+", str(error)), text
            outcomes.append(False)
    assert 50 < sum(outcomes) < 2500
