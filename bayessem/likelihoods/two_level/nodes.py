"""Levels as nodes of the PyMC model. The random intercepts and slopes are always sampled, from the top level down."""

from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from bayessem.data.sample import Cases, filled
from bayessem.likelihoods.interface import ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal.joint import Gaussian, joint_of
from bayessem.likelihoods.normal.nodes import add_chain
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.moments import propagate, reduced_form


def add_cluster_effects(
    parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool
) -> dict[str, Any]:
    """Add `cluster_scores`, and `outer_cluster_scores` at level 3. Return each random effect's value in each row."""
    table, effects = layout.table, dict[str, Any]()
    for number, block in list(zip(layout.numbers, layout.blocks, strict=True))[:0:-1]:
        units = cases.at_level(block.level)
        assert units.clusters is not None
        first, random = units.first_rows, table.random_effects(number)
        hidden = list(dict.fromkeys([*random, *(block.latents if latent_scores else ())]))
        own = [name for name in block.observed if name not in random]
        clusters = Cases(cases.columns, cases.values[first], units.clusters.categories)
        joint = _shifted(joint_of(parameters, number, clusters), {n: effects[n][first] for n in own if n in effects})
        prefix = "outer_" * (block.level == 3) + "cluster_"
        _, scores = add_chain(joint, hidden, own, [], clusters, prefix, layout.node_suffix)
        effects |= {name: effects.get(name, 0.0) + scores[units.codes, place] for place, name in enumerate(random)}
    return effects


def add_levels(parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
    effects, block = add_cluster_effects(parameters, layout, cases, latent_scores), layout.blocks[0]
    joint, observed = with_effects(joint_of(parameters, layout.numbers[0], cases), parameters, layout, cases, effects)
    add_chain(joint, block.latents if latent_scores else (), observed, [], cases, "", layout.node_suffix)


def with_effects(
    joint: Gaussian, parameters: ParameterNodes, layout: Layout, cases: Cases, effects: dict[str, Any]
) -> tuple[Gaussian, list[str]]:
    """Return level 1 given the random effects, and the variables that are still to be observed.

    The latent predictors of random slopes are sampled too, one after another, as `predictor1_scores` and so on.
    """
    table, number, observed, suffix = (
        layout.table,
        layout.numbers[0],
        list(layout.blocks[0].observed),
        layout.node_suffix,
    )
    joint = _shifted(joint, {name: effects[name] for name in observed if name in effects})
    slopes, later = [p for _, p in table.slopes if p.block == number], descendants_of(table.given_slopes)
    paths = {
        name: {
            p.source.name: parameters.vector([row])[0]
            for row, p in table.paths_to[Node(number, name)]
            if p.source.name in joint.names
        }
        for name in (joint.names if slopes else ())
    }
    totals = propagate(reduced_form(paths), {name: {name: 1} for name in paths})
    # Observed predictors come first, as their values are known, and then the latent ones in causal order.
    sources = sorted(
        dict.fromkeys(p.source for p in slopes), key=lambda node: (node in table.latents, -len(later[node]))
    )
    for place, source in enumerate(sources, 1 - sum(node not in table.latents for node in sources)):
        if source in table.latents:
            exact = joint.degenerate(observed, [source.name])
            observed, prefix = [name for name in observed if name not in exact], f"predictor{place}_"
            joint, value = add_chain(joint, [source.name], exact, [], cases, prefix, suffix)
        else:
            value = filled(cases.take([source.name]))  # what depends on a missing value is missing too
        for p in (p for p in slopes if p.source == source):
            change = effects[str(p.slope)] * value[:, 0]
            joint = _shifted(
                joint, {name: own[p.target.name] * change for name, own in totals.items() if p.target.name in own}
            )
    return joint, observed


def _shifted(joint: Gaussian, shifts: dict[str, Any]) -> Gaussian:
    if not shifts:
        return joint
    return replace(joint, mean=joint.mean[:, joint.places(list(shifts))].inc(pt.stack(list(shifts.values()), axis=1)))
