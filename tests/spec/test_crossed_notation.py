"""What a text with crossed clusters means, which data it takes, and what these identify."""

import numpy as np
import pytest
from crossed import CROSSED, INTERCEPTS

import bayessem as bs

SLOPES = 'level: 1\n y ~ rv("s")*x\nlevel: person\n y ~~ s\nlevel: item\n y ~~ s'


def free_names(text, **options):
    return set(bs.Model(text, **CROSSED | options).parameters.query("free")["name"])


@pytest.fixture(scope="module")
def rows():
    return bs.Model(INTERCEPTS, **CROSSED).simulate(120, seed=1, cluster_size=6)


def test_a_mean_is_in_the_last_block_that_names_the_variable_whatever_the_order_of_the_columns():
    text = 'level: 1\n y ~ rv("s")*x + rv("t")*z\n u ~ y\nlevel: item\n s ~~ s\nlevel: person\n y ~~ y\n u ~~ u'
    means = {name for name in free_names(text) if "~1[" in name}
    assert means == {"y~1[person]", "u~1[person]", "s~1[item]", "t~1[item]"}
    assert free_names(text) == free_names(text, cluster=["item", "person"])


def test_a_slope_varies_only_where_it_is_named():
    names = free_names('level: 1\n y ~ rv("s")*x\nlevel: person\n y ~~ y\nlevel: item\n s ~~ s')
    assert names == {"y~~y[1]", "y~~y[person]", "y~~y[item]", "s~~s[item]", "y~~s[item]", "y~1[item]", "s~1[item]"}


def test_numbered_blocks_follow_the_columns():
    assert free_names(INTERCEPTS.replace("person", "2").replace("item", "3")) == free_names(INTERCEPTS)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (INTERCEPTS, {"cluster": "person"}, "two or more different columns"),
        ("y ~ x", {}, "two or more different columns"),
        (INTERCEPTS, {"crossed": "yes"}, "True or False"),
        (INTERCEPTS.replace("item", "word"), {}, "needs the blocks 'level: 1', 'level: person' and 'level: item'"),
        (INTERCEPTS.replace("y ~ v", 'y ~ rv("s")*v'), {}, r"rv\(\) belongs at level 1"),
        (INTERCEPTS.replace("y ~ v", "y ~ w"), {}, "'w' is in the blocks of two classifications"),
    ],
)
def test_a_text_that_cannot_be_crossed_is_refused(text, options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(text, **CROSSED | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(item=rows["person"] + 100), "into the same clusters"),
        (lambda rows: rows.assign(item=1), "'item' has only one value"),
        (lambda rows: rows.assign(person=range(len(rows))), "'person' has another value in every row"),
        (lambda rows: rows.assign(w=rows["x"]), "only at level item, but it varies .* Use it at level 1 too"),
        (lambda rows: rows.assign(x=2 * rows["w"]), "'w' is collinear with 'x'"),
    ],
)
def test_data_that_cannot_separate_the_effects_are_refused(rows, change, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(INTERCEPTS, change(rows), **CROSSED)


def test_notes_point_from_nested_to_crossed_and_back(rows):
    text = "level: 1\n y ~ x\nlevel: person\n y ~~ y\nlevel: item\n y ~~ y"
    nested = bs.Model(text, rows.assign(item=rows["item"] // 3), cluster=["person", "item"])
    assert "give crossed=True" in " ".join(nested.notes)
    crossed = bs.Model(text, rows.assign(item=rows["person"] // 3), **CROSSED)
    assert "Each 'person' lies within one 'item'" in " ".join(crossed.notes)


def test_a_row_that_lacks_either_label_is_left_out(rows):
    gaps = rows.assign(person=rows["person"].mask(rows.index == 3), item=rows["item"].mask(rows.index == 40))
    model = bs.Model(INTERCEPTS, gaps, **CROSSED)
    assert "118 rows in 20 person clusters by 6 item clusters" in " ".join(str(model).split())


def test_more_rows_are_more_persons_with_the_same_items(rows):
    more = bs.Model(INTERCEPTS, rows, **CROSSED).simulate(240, seed=1)
    assert more[["person", "item"]].nunique().tolist() == [40, 6]
    assert np.allclose(np.unique(more["w"]), np.unique(rows["w"]))


def test_each_classification_has_covariances_of_its_own():
    verdict = bs.Model("level: 1\n x ~~ y\nlevel: person\n x ~~ y\nlevel: item\n f =~ x + y", **CROSSED).identify()
    assert set(verdict.unidentified) == {"f=~y[item]", "f~~f[item]", "x~~x[item]", "y~~y[item]"}


@pytest.mark.parametrize("constant_in", ["person", "item"])
def test_a_dummy_that_is_constant_within_clusters_hides_only_that_classifications_slopes(rows, constant_in):
    assert bs.Model(SLOPES, rows, **CROSSED).identify().identified
    verdict = bs.Model(SLOPES, rows.assign(x=rows[constant_in] % 2), **CROSSED).identify()
    assert set(verdict.unidentified) == {f"y~~s[{constant_in}]", f"s~~s[{constant_in}]"}
