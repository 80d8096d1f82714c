"""What a text with change() means by default, what it refuses, and how its priors follow the unit of time."""

import numpy as np
import pytest

import bayessem as bs
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.spec.description.reflections import flipped_rows
from tests.continuous_series import noise_at_uneven_times, simulated_processes

FACTOR = "f =~ a + b + c\nchange(f) ~ f"
OSCILLATOR = "v =~ 0\nchange(y) ~ 1*v\nchange(v) ~ y + v"


def fixed_values(text, **options):
    return {p.stem: p.fixed for p in bs.Model(text, time="hour", **options).record.table.parameters}


def test_measurement_error_is_only_what_is_written():
    rows = fixed_values("change(x) + change(y) ~ x + y\nx ~~ x")
    assert (rows["x~~x"], rows["y~~y"], rows["change(x)~~change(y)"]) == (None, 0, None)
    assert "x~~y" not in rows


def test_a_predictor_of_a_change_gets_a_process():
    model = bs.Model("change(y) ~ y + x", time="hour")
    assert {"change(x)~x", "change(x)~~change(x)", "change(y)~~change(x)"} <= set(model.record.table.rows_by_name)
    assert "change(x) ~ x" in " ".join(model.record.table.notes)


@pytest.mark.parametrize("text", [OSCILLATOR, f"{FACTOR}\nchange(a) ~ a", "y ~ x\nchange(y) ~ y\nchange(x) ~ x"])
def test_a_rate_an_indicator_and_an_outcome_share_no_diffusion_by_default(text):
    table = bs.Model(text, time="hour").record.table
    assert not list(table.of_kind("covariances"))


def test_std_lv_fixes_the_diffusion_of_a_measured_factor_and_leaves_its_sign_open():
    text = f"{FACTOR} + y\nf ~~ f\n{OSCILLATOR}"
    rows = fixed_values(text, std_lv=True)
    assert [rows[name] for name in ("change(f)~~change(f)", "f=~a", "f~~f")] == [1, None, None]
    assert rows["change(v)~~change(v)"] is None
    spec = bs.Model(text, time="hour", std_lv=True).record.spec
    (reflection,) = spec.symmetries
    flipped = {spec.table.parameters[row].stem for row in flipped_rows(spec.table, reflection)}
    assert flipped == {"f=~a", "f=~b", "f=~c", "change(f)~y", "change(f)~~change(y)"}


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("change(y) ~ y", {"time": None}, "needs the column of the times"),
        ("change(y) ~ y", {"time_step": 2}, "Leave time_step out"),
        ("change(y) ~ y\nx ~ lag(x)", {}, "Use one of the two"),
        ("change(y) ~ y + lag(x)", {}, "takes no lag"),
        ("change(y) ~ y + x:w", {}, "takes no lag, product"),
        ("change(y) ~ y + 1", {}, "has no intercept"),
        ("change(y) ~ y + hour", {}, "Put a trend in the mean"),
        ("change(y) ~ y\nchange(y) ~~ x", {}, "only with another change"),
        ("change(y) ~ y\nx ~ change(y)", {}, "give it a name"),
        ("change(y) ~ y\nf =~ change(y)", {}, "give it a name"),
        ("change(y) ~~ change(y)", {}, "wander without end"),
        ("change(y) ~ 0.2*y", {}, "Nothing draws y back"),
        ('change(y) ~ prior("gamma(2, 1)")*y', {}, "Nothing draws y back"),
        ("v =~ 0\nchange(y) ~ 1*v\nchange(v) ~ y", {}, "swing without end"),
        ('level: 1\nchange(y) ~ rv("d")*y\nlevel: 2\nd ~ 0*1', {"cluster": "person"}, "Nothing draws y back"),
        ("change(y) ~ y + k", {"dummy_code": {"k": ["u", "v"]}}, "only a process can drive a change"),
        ("change(y) ~ y + x", {"defaults": "lavaan"}, "needs a process of its own"),
        ("level: 1\ny ~~ y\nlevel: 2\nchange(y) ~ y", {"cluster": "person"}, "Move change"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(text, **({"time": "hour"} | options))


def test_a_persons_trait_is_no_process():
    data = noise_at_uneven_times(["y"], [5] * 6).assign(arm=lambda rows: rows["person"] % 2)
    with pytest.raises(bs.BayesSEMError, match="Use it only at level 2"):
        bs.Model("level: 1\nchange(y) ~ y + arm\nlevel: 2", data, cluster="person", time="hour")


def test_a_categorical_predictor_may_be_called_change():
    data = noise_at_uneven_times(["y"], [30]).assign(change=["up", "down", "none"] * 10)
    assert "y~change(up)" in bs.Model("y ~ change(up)", data).record.table.rows_by_name


@pytest.fixture(scope="module")
def series():
    rng, data = np.random.default_rng(0), noise_at_uneven_times(list("abcy"), [200]).sort_index()
    data[list("abc")] += simulated_processes(-0.5, 1.0, data["hour"].to_numpy(), rng) * [1.0, 2.0, -1.5]
    return data


@pytest.mark.parametrize(
    "text, powers",
    [
        ("change(y) ~ y + a", {"change(y)~y": 1, "change(y)~a": 1, "change(y)~~change(y)": 1, "y~1": 0}),
        (OSCILLATOR, {"change(v)~y": 2, "change(v)~v": 1, "change(v)~~change(v)": 3, "change(y)~~change(y)": 1}),
        (FACTOR, {"change(f)~f": 1, "change(f)~~change(f)": 1, "f=~b": 0, "a~~a": 0}),
    ],
)
def test_starts_and_prior_densities_follow_the_unit_of_time(series, text, powers):
    """A parameter's power says how often it is divided by a time. The priors' standardized quantities do not move."""
    starts, standardized = [], []
    for unit in (1.0, 3600.0):
        spec = bs.Model(text, series.assign(hour=unit * series["hour"]), time="hour").record.spec
        values = np.array(start_values(spec, initial_estimates(spec)))
        starts.append([values[spec.table.find(name)] * unit**power for name, power in powers.items()])
        quantities = spec.prior_quantities(values)
        standardized.append([quantities[row] / entry.prior.arguments[-1] for row, entry in spec.priors.items()])
    np.testing.assert_allclose(*starts, rtol=1e-6)
    np.testing.assert_allclose(*standardized, rtol=1e-6, atol=1e-9)


def test_the_prior_of_a_latent_process_does_not_depend_on_its_marker(series):
    def widths(text):
        spec = bs.Model(f"{text}\nchange(f) ~ f", series, time="hour").record.spec
        assert len(spec.factor_scales) == 1
        return sorted(entry.prior.arguments[-1] for entry in spec.priors.values())

    np.testing.assert_allclose(widths("f =~ a + b + c"), widths("f =~ c + b + a"), rtol=0.01)
