"""A column that is another's lag gets a warning, and other related columns get none."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs

TWO_LEVELS = "level: 1\ny ~ x\nlevel: 2\ny ~~ y"


def diary(occasions=10, persons=40):
    model = bs.Model("level: 1\ny ~ 0.4*lag(y)\nlevel: 2", cluster="person", time="day")
    return model.simulate(occasions * persons, seed=1, cluster_size=occasions)


def lagged(frame, steps=1):
    return frame.assign(x=frame.groupby("person")["y"].shift(steps))


def centred(frame):
    return frame.assign(x=frame["x"] - frame.groupby("person")["x"].transform("mean"))


def cut(frame, *points):
    return frame.assign(y=np.digitize(frame["y"], points))


LAGGED = {
    "plain": lambda: lagged(diary()),
    "two_steps": lambda: lagged(diary(), 2),
    "without_first_rows": lambda: lagged(diary(3)).dropna(),
    "centred_and_rounded": lambda: centred(lagged(diary())).round(3),
    "standardized": lambda: lagged(diary()).eval("x = (x - 2) / 1.7"),
    "sorted_by_day": lambda: lagged(diary(persons=1500)).sort_values(["day", "person"]),
    "latest_first": lambda: lagged(diary()).iloc[::-1],
    "a_fifth_deleted": lambda: lagged(diary()).sample(frac=0.8, random_state=0).sort_index(),
    "ratings": lambda: centred(lagged(cut(diary(), -2, -1, 0, 1, 2))),
    "binary": lambda: lagged(cut(diary(), 0)),
}


@pytest.mark.parametrize("name", LAGGED)
def test_a_lag_within_clusters_is_noticed(name):
    with pytest.warns(
        bs.BayesSEMWarning, match=r"'x' repeats 'y'.*Write lag\(y, 2\)" if "two" in name else r"lag\(y\)"
    ):
        bs.Model(TWO_LEVELS, LAGGED[name](), cluster="person")


def test_a_lag_down_the_rows_is_noticed_among_many_columns():
    frame = lagged(diary(5)).dropna().reset_index()
    others = pd.DataFrame(np.random.default_rng(0).normal(size=(len(frame), 40))).add_prefix("z")
    with pytest.warns(bs.BayesSEMWarning, match="'x' repeats 'y'"):
        bs.Model(f"z0 + y ~ {' + '.join(others.columns[1:])} + x", frame.join(others))


def test_related_columns_that_are_no_lags_raise_no_alarm():
    rng, frame = np.random.default_rng(0), diary()
    pairs, binary = diary(2, 100), rng.random(400) < 0.05
    frames = [
        lagged(frame).assign(x=lambda rows: rows["x"] + rng.normal(0, 0.2, 400)),  # a strong effect on the next row
        pairs.assign(x=pairs["y"].to_numpy().reshape(-1, 2)[:, ::-1].ravel()),  # the partner's value
        frame.assign(y=binary * 1.0, x=(binary ^ (rng.random(400) < 0.02)) * 1.0),
        frame.assign(y=rng.integers(3, size=400), x=rng.integers(3, size=400)).sort_values(["y", "x"]),
        frame.assign(y=frame["day"] + (rng.random(400) < 0.1), x=frame["day"] - 1),  # age and grade
    ]
    for rows in frames:
        assert "made by hand" not in " ".join(bs.Model("y ~ x", rows).notes)
        assert "made by hand" not in " ".join(bs.Model(TWO_LEVELS, rows, cluster="person").notes)
