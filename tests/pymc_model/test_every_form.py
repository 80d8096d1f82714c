"""The PyMC model of designs that combine features, against the general evaluator and the simulator."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import assert_same_posterior, with_missing
from importance import integrated
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs, graph_replace, vectorize_graph

import bayessem as bs
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.posterior.simulation import true_values
from bayessem.pymc_model.levels import add_levels
from bayessem.spec.variables import free_rows

FACTOR = "f =~ a + b + c"
THREE_FACTORS = "f =~ a + b\ng =~ c + d\nh =~ e + i"
WEIGHTS = {"sampling_weights": "w"}
WAVES = {"classes": {"c1": 2, "c2": 2}}


def levels(*blocks):
    return "\n".join(f"level: {number}\n{block}" for number, block in enumerate(blocks, 1))


# Each has its text, its options and its incomplete columns.
SAMPLED = {
    "random_variance": (levels('y ~ x\ny ~~ rv("v")*y', "y + v ~ w\nv ~~ start(0.3)*v"), {}, []),
    "product_within": (levels("f =~ a + b\ny ~ f + x + f:x", "y ~~ y"), {}, ["a"]),
    "product_between": (levels("y ~ x", "g =~ u + v\ny ~ g + w + g:w"), {}, []),
    "slope_of_within_part": (levels('m ~ x\ny ~ rv("s")*m', "y ~ m\ns ~~ start(0.3)*s"), {}, ["m"]),
    "slope_of_factor_on_count": (
        levels('f =~ a + b\ny ~ rv("s")*f', "y ~~ start(0.5)*y\ns ~~ start(0.3)*s"),
        {"family": {"y": "poisson"}},
        [],
    ),
    "outcome_of_clusters": (levels("y ~ x", "u ~ y + w"), {"ordered": ["u"]}, []),
    "count_at_three_levels": (levels("y ~ x", "y ~~ y", "y ~~ y"), {"family": {"y": "poisson"}}, []),
    "response_beside_product": ("f =~ a + b\nm ~ f + x + f:x\ny ~ m", {"ordered": ["m"]}, ["m"]),
    "skewed_covariate": ("y ~ t + x", {"family": {"y": "poisson"}}, ["t"]),
    "product_of_three": ("f =~ a + b\ny ~ f + x + z + f:x:z", {}, []),
}
MARGINAL = {
    "weights": (FACTOR, WEIGHTS, ["b"]),
    "weighted_count": ("y ~ x", WEIGHTS | {"family": {"y": "poisson"}}, []),
    "weighted_groups_of_items": (FACTOR, WEIGHTS | {"ordered": True, "group": "arm"}, ["b"]),
    "weighted_three_factors": (THREE_FACTORS, WEIGHTS | {"ordered": True}, []),
    "weighted_covarying_items": ("a ~~ b", WEIGHTS | {"ordered": True}, []),
    "weighted_product": (f"{FACTOR}\ny ~ f + f:f", WEIGHTS, []),
    "classes": ("a + b ~ 1\nclass ~ x", {"classes": 2}, ["a"]),
    "classes_of_covarying_items": ("a ~~ b\nc ~ 1", {"classes": 2, "ordered": ["a", "b"]}, []),
    "factor_mixture": (FACTOR, {"classes": 2, "ordered": True}, []),
    "transitions": ("c1 =~ a\nc2 =~ b + c\ny ~ x\nc2 ~ c1:x", WAVES | {"ordered": ["a", "b"], "stayers": True}, ["b"]),
    "transitions_beside_a_trait": ("c1 =~ a\nc2 =~ b\nf =~ a + b + c\nc2 ~ c1 + f", WAVES | {"group": "arm"}, []),
    "missing_dummy": ("y ~ d + x", {"family": {"y": "poisson"}}, ["d"]),
    "missing_mediator": ("m ~ x\ny ~ m + x", {"family": {"m": "poisson"}}, ["m"]),
}


def model_of(text, options, incomplete, n=60):
    if "level: 3" in text:
        options = options | {"cluster": ["class", "school"]}
    elif "level:" in text:
        options = options | {"cluster": "class"}
    plain = {name: value for name, value in options.items() if name not in ("sampling_weights", "group")}
    sizes = {"cluster_size": [2, 2] if "level: 3" in text else 2} if "cluster" in options else {}
    rows = with_missing(bs.Model(text, **plain).simulate(n, seed=1, **sizes), incomplete)
    if "t" in incomplete:
        rows["t"] = np.exp(rows["t"])
    if "d" in incomplete:
        rows["d"] = np.sign(rows["d"])
    design = {"w": np.linspace(0.5, 2, n), "arm": np.arange(n) % 2}
    return bs.Model(text, rows.assign(**{name: design[name] for name in design if name not in rows}), **options)


@pytest.fixture
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.usefixtures("without_compiling")
def test_the_nodes_integrate_to_the_general_evaluators_likelihood(name):
    record = model_of(*SAMPLED[name]).record
    (layout,), (cases,) = record.likelihood.layouts, record.likelihood.data.cases
    incomplete = cases.codes[np.isnan(cases.take(layout.names)).any(axis=1)]
    cases, values = cases.subset([*incomplete[:1], 0]), np.array(true_values(record.table))
    with pm.Model() as model:
        add_levels(pt.constant(values), layout, cases, latent_scores=False)
    point, pieces, size = pt.vector(), {}, 0
    for variable, start in zip(model.value_vars, model.initial_point().values(), strict=True):
        pieces[variable] = variable.type.filter_variable(point[size : size + start.size].reshape(start.shape))
        size += start.size
    points = pt.matrix()
    log_density = pytensor.function([points], vectorize_graph(graph_replace(model.logp(), pieces), {point: points}))
    expected = Evaluator(layout, cases).log_likelihoods(values[:, None]).sum()
    assert integrated(log_density, size)[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model is not identified")
@pytest.mark.parametrize("name", MARGINAL)
@pytest.mark.usefixtures("without_compiling")
def test_a_marginal_node_has_each_cases_term_a_gradient_and_draws(name):
    model = model_of(*MARGINAL[name])
    graph, table, likelihood = model.to_pymc(), model.record.table, model.record.likelihood
    assert [node.name for node in graph.observed_RVs] == ["observed"]
    kinds = [kind for kind in {parameter.kind for parameter in table.parameters} if free_rows(table, kind)]
    point = {name: value + 0.1 for name, value in graph.initial_point(1).items()}
    outputs = [*graph.logp(graph.observed_RVs, sum=False), *graph.replace_rvs_by_values([graph[k] for k in kinds])]
    terms, *vectors = graph.compile_fn(outputs, inputs=graph.value_vars)(point)
    by_row = {
        row: x
        for kind, xs in zip(kinds, vectors, strict=True)
        for row, x in zip(free_rows(table, kind), xs, strict=True)
    }
    assert terms.shape == (60,)
    assert terms.sum() == pytest.approx(likelihood.total(np.array(table.complete(by_row))))

    total = graph.logp(graph.observed_RVs)
    shared = {variable for variable in graph_inputs([total]) if isinstance(variable, SharedVariable)}
    assert shared <= set(graph.dim_lengths.values())  # engine="pymc" can compile no others
    name, variable = graph.value_vars[0].name, graph.value_vars[0]
    with_gradient = graph.compile_fn([total, pt.grad(total, variable)], inputs=graph.value_vars)
    (up, _), (down, _) = (with_gradient(point | {name: point[name] + step}) for step in (1e-3, -1e-3))
    assert with_gradient(point)[1].sum() == pytest.approx((up - down) / 2e-3, rel=0.02, abs=0.02)

    draws = pm.draw(graph["observed"], 2, random_seed=1)
    assert draws.shape[:2] == (2, 60)
    assert np.isfinite(draws).all()
    assert (draws[0] != draws[1]).any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_pymcs_functions_and_both_engines_agree_where_the_likelihood_is_compiled():
    model = model_of(FACTOR, WEIGHTS | {"ordered": True}, [], n=300)
    kernel, graph = model.fit(seed=1), model.fit(seed=1, engine="pymc")
    assert graph.converged
    assert_same_posterior(kernel, graph)
    with model.to_pymc():
        idata = pm.sample(1000, tune=400, chains=4, cores=1, random_seed=1, progressbar=False)
        few = pm.compute_log_likelihood(idata.isel(draw=slice(3)), progressbar=False)
        pm.sample_posterior_predictive(few, extend_inferencedata=True, progressbar=False)
    assert few["log_likelihood"]["observed"].shape == (4, 3, 300)
    assert few["posterior_predictive"]["observed"].shape == (4, 3, 300, 3)
    assert_same_posterior(kernel, model.attach(idata))
