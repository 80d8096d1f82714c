"""Warnings that apply to identified models too: weak markers, Heywood cases, several modes and unstable loops."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import counted, listing
from bayessem.data.sample import Sample
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.products import notes_on_products
from bayessem.spec.description.membership import share_name
from bayessem.spec.description.paths import is_unstable, loops_of
from bayessem.spec.traversal.moments import implied_moments

WEAK_MARKER = 0.3  # a standardized loading, which is also under half of the best
NEAR_ZERO = 0.1  # the 2.5% point of a variance, in its posterior SDs
NEAR_ONE = 0.98
EMPTY = 8  # cases, at the lower quartile of a class's size
GRAVE = (
    "collapsed class",
    "prior conflict",
    "not converged",
    "unidentified",
    "ambiguous",
    "modes left out",
    "coarse integration",
)


@dataclass(frozen=True, slots=True)
class Finding:
    """`kind` is a short key. The `statement` is for any reader, and the `advice` for whoever runs the fit."""

    kind: str
    parameters: tuple[str, ...]
    statement: str
    advice: str = ""

    @property
    def is_grave(self) -> bool:
        """Whether the numbers should not be read as they stand, which calls for a warning."""
        return self.kind in GRAVE

    @property
    def text(self) -> str:
        return f"{self.statement} {self.advice}".rstrip()


def cautions_of(posterior: Posterior, identified: set[str]) -> Iterator[Finding]:
    table, values = posterior.spec.table, posterior.thinned(1000)
    if posterior.modes > 1:
        is_exact = posterior.sampler and not posterior.sampler.modes_left_out
        text = (
            f"The posterior has {posterior.modes:,} separate modes, drawn in their true proportions."
            if is_exact
            else f"The draws come from {posterior.modes:,} separate modes, and there may be others."
        ) + " A mean may fall between them."
        if table.classes:
            text += " These rival solutions form the classes in different ways, and the data do not decide among them."
        yield Finding("several modes", (), text)
    yield from (Finding("product across a link", *note) for note in notes_on_products(table))
    yield from _weak_markers(posterior, values)
    yield from _reversed_factors(posterior, values)
    rows = [row for row in table.independent if table.parameters[row].name in identified]
    variances = [row for row in rows if table.parameters[row].kind == "variances"]
    small = [table.parameters[r] for r in variances if np.quantile(values[r], 0.025) < NEAR_ZERO * values[r].std()]
    if low := [p.name for p in small if p.target in table.slope_nodes]:
        text = f"{listing(low)} may be zero: the data do not show that the slope varies beyond any predictors it has."
        yield Finding("variance near zero", tuple(low), text)
    if low := [p.name for p in small if p.target not in table.slope_nodes]:
        text = (
            f"{listing(low)} may be zero. The prior keeps a variance from going negative, which can hide a wrong model."
        )
        yield Finding("variance near zero", tuple(low), text)
    covariances = [row for row in rows if table.parameters[row].kind == "covariances"]
    # A slope's correlation with an intercept depends on where its predictor is 0, and a perfect one is a fan of lines.
    covariances = [
        r for r in covariances if len({table.parameters[r].source, table.parameters[r].target} & table.slope_nodes) != 1
    ]
    if high := [
        table.parameters[r].name
        for r in covariances
        if np.quantile(np.abs(table.correlation(r, values)), 0.9) > NEAR_ONE
    ]:
        yield Finding(
            "correlation near one",
            tuple(high),
            f"The correlation of {listing(high)} may be perfect: the two may be one variable.",
        )
    for loop in loops_of(table):
        if (share := float(is_unstable(table, loop, values).mean())) > 0.05:
            text = (
                f"The loop among {listing(map(table.name_of, loop))} is unstable in {share:.0%} of the draws, where "
                "total effects mean nothing."
            )
            yield Finding("unstable loop", (), text)


def empty_classes(posterior: Posterior, sample: Sample) -> Iterator[Finding]:
    count = posterior.spec.table.classes
    for name in map(share_name, range(count) if count > 1 else ()):
        cases = posterior.reported[name] * sum(sample.sizes)
        if np.quantile(cases, 0.25) < EMPTY:
            text = (
                f"Class {name[6:-1]} is nearly empty, with about {counted(round(np.median(cases)), 'case')}, so its "
                "parameters rest on the priors or on a few outliers."
            )
            yield Finding("empty class", (name,), text, "Fit fewer classes.")


def _reversed_factors(posterior: Posterior, values: Floats) -> Iterator[Finding]:
    table, negative = posterior.spec.table, []
    for latent in (latent for latent in table.latents if latent not in table.exploratory):
        rows = [row for row, path in table.core.paths_from[latent] if path.op == "=~"]
        if sum(row not in table.constants and (values[row] < 0).mean() > 0.9 for row in rows) > len(rows) / 2:
            negative.append(table.name_of(latent))
    if negative:
        yield Finding(
            "negative loadings",
            (),
            f"Most loadings of {listing(negative)} are negative, so a high score means low values on most indicators. "
            "Read the signs of paths and covariances with that in mind.",
            "To turn a factor round, list one of those indicators first.",
        )


def _weak_markers(posterior: Posterior, values: Floats) -> Iterator[Finding]:
    table = posterior.spec.table
    covs = [implied.cov for implied in implied_moments(table, list(values))]
    for latent in table.latents:
        cov, own = covs[latent.block], [(row, p) for row, p in table.core.paths_from[latent] if p.op == "=~"]
        markers = [p for row, p in own if row in table.constants and not p.composite]
        if len(markers) == 1 and len(own) > 1 and latent.name in cov[latent.name]:
            loadings = {
                p: float(np.median(np.abs(values[row]) * np.sqrt(cov[p.lhs][p.lhs] / cov[p.rhs][p.rhs])))
                for row, p in own
            }
            marker, best = markers[0], max(loadings, key=loadings.__getitem__)
            has_wild_loading = any(p.name in posterior.quantities.without_mean.index for p in loadings)
            is_weak = loadings[marker] < min(WEAK_MARKER, loadings[best] / 2)
            if best != marker and (is_weak or has_wild_loading):
                text = (
                    f"{marker.rhs} is a weak marker for {latent.name}{marker.suffix} (standardized loading "
                    f"{loadings[marker]:.2f}), so the "
                    f"other loadings are unsteady ratios. List {best.rhs} ({loadings[best]:.2f}) first, or use "
                    "std_lv=True."
                )
                yield Finding("weak marker", (marker.name,), text)
