"""Times as people record them give the likelihood of the same series counted 1, 2, 3."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import bayessem as bs
from bayessem.cli import main

STEPS = np.array([0, 1, 2, 3, 5, 6, 7, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23])
Y = np.random.default_rng(0).normal(size=len(STEPS)).round(3)
VALUES = {"y~lag(y)": 0.6, "y~~y": 0.8, "y~1": 0.1}
DAYS = pd.Timestamp("2024-03-20") + pd.to_timedelta(STEPS, unit="D")
HOURS = pd.Timestamp("2024-03-30 12:00", tz="Europe/Berlin") + pd.to_timedelta(3 * STEPS, unit="h")
MONTHS = pd.period_range("2023-01", periods=24, freq="M")[STEPS]
JITTER = np.random.default_rng(1).uniform(-1, 1, len(STEPS))
DIARY = "level: 1\ny ~ lag(y)\nlevel: 2"


def dense(y, covariance, mean=0.1):
    return multivariate_normal(np.broadcast_to(mean, len(y)), covariance).logpdf(y)


def autocovariances(steps):
    return 0.8 / (1 - 0.36) * 0.6 ** np.abs(np.subtract.outer(steps, steps))


def series(times, text="y ~ lag(y)", **options):
    return bs.Model(text, pd.DataFrame({"t": times, "y": Y[: len(times)]}), time="t", **options)


FORMS = {
    "tenths_as_float32": ((100 + STEPS / 10).astype("float32"), {}, "0.1"),
    "months_as_rounded_years": ((2020 + STEPS / 12).round(3), {}, "0.083"),
    "dates": (DAYS, {}, "1 day"),
    "date_objects": (DAYS.date, {}, "1 day"),
    "iso": (DAYS.astype(str), {}, "1 day"),
    "day_first": (DAYS.strftime("%d.%m.%Y"), {}, "1 day"),
    "month_first": (DAYS.strftime("%m/%d/%Y 09:00 PM"), {}, "1 day"),
    "month_in_words": (DAYS.strftime("%d %b %Y"), {}, "1 day"),
    "compact": (DAYS.strftime("%Y%m%d").astype(int), {}, "1 day"),
    "weeks": (DAYS[0] + 7 * (DAYS - DAYS[0]), {}, "7 days"),
    "evenings_over_daylight_saving": ((DAYS + pd.Timedelta(hours=21)).tz_localize("Europe/Berlin"), {}, "1 day"),
    "late_evenings": (DAYS + pd.to_timedelta(23 + 3 * JITTER, unit="h"), {"time_step": "day"}, "1 day"),
    "hours_over_daylight_saving": (HOURS, {}, "3 hours"),
    "iso_with_two_offsets": ([time.isoformat() for time in HOURS], {}, "3 hours"),
    "stamps_a_little_late": (HOURS + pd.to_timedelta(5 * JITTER, unit="min"), {}, "3 hours"),
    "random_beeps": (HOURS + pd.to_timedelta(40 * JITTER, unit="min"), {"time_step": "180min"}, "180 minutes"),
    "durations": (HOURS - HOURS[0], {"time_step": timedelta(hours=3)}, "3 hours"),
    "clock": ([f"{step // 2}:{30 * (step % 2):02}" for step in STEPS], {}, "0.5 hours"),
    "unix_seconds": (1.7e9 + 10_800 * STEPS, {"time_unit": "s", "time_step": "3h"}, "10800 seconds"),
    "periods": (MONTHS, {}, "1 month"),
    "months_as_text": (MONTHS.astype(str), {}, "1 month"),
    "ends_of_months": (MONTHS.to_timestamp(how="end").normalize(), {}, "1 month"),
    "about_monthly": (MONTHS.to_timestamp() + pd.to_timedelta(STEPS % 5, unit="D"), {"time_step": "month"}, "1 month"),
    "quarters": (pd.period_range("2020Q1", periods=24, freq="Q")[STEPS].astype(str), {}, "3 months"),
    "years": ([f"{1990 + step}-07-01" for step in STEPS], {}, "1 year"),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_time_gives_the_dense_likelihood_and_can_be_simulated(name):
    times, options, step = FORMS[name]
    model = series(times, **options)
    assert model.loglik(VALUES) == pytest.approx(dense(Y, autocovariances(STEPS)))
    assert f"One lag is a step of {step}" in " ".join(model.notes)
    for n, steps in ((len(STEPS), STEPS), (7, np.arange(7))):
        frame = model.simulate(n, seed=1)
        again = model.record.with_data(frame).likelihood.total(np.array([*VALUES.values()]))
        assert again == pytest.approx(dense(frame["y"], autocovariances(steps)))


def test_neither_the_order_of_the_rows_nor_empty_ones_matter():
    frame = pd.DataFrame({"t": DAYS, "y": Y, "x": JITTER})
    padded = frame.set_index("t").reindex(pd.date_range(DAYS[0], periods=30, name="t")).reset_index()
    undated = pd.DataFrame({"t": [pd.NaT], "y": [5.0], "x": [1.0]})
    untidy = pd.concat([padded, undated]).sample(frac=1, random_state=0)
    tidy, other = (bs.Model("y ~ lag(y) + x + t", rows, time="t") for rows in (frame, untidy))
    values = dict.fromkeys(tidy.parameters.query("free")["name"], 0.3)
    assert other.loglik(values) == pytest.approx(tidy.loglik(values))
    assert "Left out 1 row with no value of 't'." in other.notes


def test_a_row_with_only_a_predictor_that_carries_over_is_kept():
    frame = pd.DataFrame({"t": STEPS, "y": np.where(STEPS == 6, np.nan, Y), "x": JITTER})
    assert bs.Model("y ~ lag(x)", frame, time="t").record.sample.sizes == [len(STEPS)]


def test_a_trend_and_a_drift_are_in_the_stated_unit():
    weekly = series(DAYS.astype(str), "y ~ lag(y) + t", time_unit="weeks")
    assert "Time is counted in weeks from 2024-03-20." in weekly.notes
    assert weekly.loglik(VALUES | {"y~t": 2}) == pytest.approx(dense(Y, autocovariances(STEPS), 0.1 + 2 * STEPS / 7))
    drift = np.log(0.6) / 3
    values = {"change(y)~y": drift, "change(y)~~change(y)": -2 * drift * 0.8 / 0.64, "y~1": 0.1}
    assert series(HOURS, "change(y) ~ y").loglik(values) == pytest.approx(dense(Y, autocovariances(STEPS)))


@pytest.mark.parametrize("options", [{"time": "beep", "restart": "date"}, {"time": "stamp", "restart": True}])
def test_each_day_starts_anew_and_shares_the_persons_mean(options):
    days, beeps = np.divmod(STEPS, 6)
    stamps = pd.Timestamp("2024-01-01 09:00") + pd.to_timedelta(24 * days + 2 * beeps, unit="h")
    rows = pd.DataFrame({"beep": beeps, "date": stamps.date, "stamp": stamps})
    covariance = autocovariances(beeps) * np.equal.outer(days, days)
    assert bs.Model("y ~ lag(y)", rows.assign(y=Y), **options).loglik(VALUES) == pytest.approx(dense(Y, covariance))

    frame = pd.concat([rows.assign(person=1, y=Y), rows.assign(person=2, y=JITTER + 1)])
    model = bs.Model(DIARY, frame, cluster="person", **options)
    values = {"y~lag(y)[1]": 0.6, "y~~y[1]": 0.8, "y~1[2]": 0.1, "y~~y[2]": 0.5}
    assert model.loglik(values) == pytest.approx(dense(Y, covariance + 0.5) + dense(JITTER + 1, covariance + 0.5))
    for source in (model, bs.Model(DIARY, cluster="person", **options)):
        frame = source.simulate(24, seed=1, cluster_size=(4, 3))
        covariance = np.kron(np.eye(3), autocovariances(np.arange(4))) + 0.5
        expected = sum(dense(y, covariance) for y in frame["y"].to_numpy().reshape(2, 12))
        assert bs.Model(DIARY, frame, cluster="person", **options).loglik(values) == pytest.approx(expected)


def test_the_days_may_be_a_trend():
    days, beeps = np.divmod(STEPS, 6)
    model = bs.Model("y ~ lag(y) + day", pd.DataFrame({"y": Y, "day": days, "t": beeps}), time="t", restart="day")
    covariance = autocovariances(beeps) * np.equal.outer(days, days)
    assert model.loglik(VALUES | {"y~day": 2}) == pytest.approx(dense(Y, covariance, 0.1 + 2 * days))
    assert model.simulate(8, seed=1, cluster_size=4)["day"].tolist() == [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["01/02/2024", "02/02/2024", "03/02/2024"], {}, "'01/02/2024' in row 0.*day or the month comes first"),
        (["13/02/2024", "02/14/2024", "15/02/2024"], {}, "day or the month comes first"),
        (["13/02/24", "14/02/24", "15/02/24"], {}, "any part could be the year"),
        (["2024-02-28", "2024-02-30", "2024-03-01"], {}, "'2024-02-30' in row 1, which is no number, and no date"),
        (["2024-02-28", "today", "2024-03-01"], {}, "'today' in row 1"),
        (["2024-02-28 10:00Z", "2024-02-28 11:00", "2024-02-28 12:00Z"], {}, "no time zone"),
        ([1, 2, 3, "x"], {}, "'x' in row 3, which is not a number"),
        ([*STEPS[:-1], 999], {}, "999 1 time.*code for a missing value"),
        (DAYS, {"time_step": 3}, "needs a unit"),
        (STEPS, {"time_step": "3h"}, "plain numbers.*time_unit='hour'"),
        (DAYS, {"time_step": "3m"}, "a duration such as"),
        (DAYS, {"time_step": "month", "time_unit": "day"}, "no fixed number of days"),
        (DAYS, {"time_step": "1ms"}, "the limit is 5,000,000"),
        (STEPS, {"restart": True}, "holds no dates"),
        (STEPS % 6, {}, "restart="),
        (HOURS + pd.to_timedelta(40 * JITTER, unit="min"), {}, r"unequal.*time_step='3\.\d hours'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place_and_a_remedy(times, options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        series(times, **options)


def test_the_notes_point_to_a_stray_date_a_counter_of_beeps_and_a_trend():
    def notes(text="y ~ lag(y)", time="t", **columns):
        return " ".join(bs.Model(text, pd.DataFrame(columns), time=time).notes)

    assert "follow row 19" in notes(t=[*DAYS[:-1], pd.Timestamp("1970-01-01")], y=Y)
    assert "counts on through the nights" in notes(time="beep_nr", beep_nr=STEPS, y=Y)
    frame = bs.Model("y ~ 0.3*lag(y) + 0.02*t", time="t").simulate(200, seed=1)
    assert "add 'y ~ t'" in notes(**frame)
    assert "trend" not in notes("y ~ lag(y) + t", **frame) + notes(t=frame["t"], y=frame["y"] - 0.02 * frame["t"])


def test_the_command_line_takes_the_options_of_time(tmp_path, capsys):
    days, beeps = np.divmod(STEPS, 6)
    stamps = pd.Timestamp("2024-01-13 09:00") + pd.to_timedelta(24 * days + 2 * beeps + JITTER / 3, unit="h")
    pd.DataFrame({"at": stamps.strftime("%d.%m.%Y %H:%M"), "y": Y}).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    flags = ["--time", "at", "--time-step", "2h", "--time-unit", "day", "--restart", "--seed", "1", "--cores", "1"]
    main(["fit", "y ~ lag(y)", str(tmp_path / "a.csv"), *flags, "--save", str(tmp_path / "a.nc")])
    assert "y~lag(y)" in capsys.readouterr().out
    model = bs.load(tmp_path / "a.nc").model
    assert model.loglik(VALUES) == pytest.approx(dense(Y, autocovariances(beeps) * np.equal.outer(days, days)))
    assert model.simulate(len(STEPS))["at"].dt.round("min").tolist() == stamps.floor("min").tolist()


def test_the_methods_paragraph_states_the_step_the_start_and_the_prior():
    paragraph = series(HOURS, restart=True).fit(seed=1, cores=1).report().methods
    for statement in (
        "to 20 occasions",
        "lagged effects of y on lag(y), and a step of 3 hours",
        "Each day began a new series, which started from its stationary distribution",
        "normal(0, 1) for lagged effects",
    ):
        assert statement in paragraph
