"""How a series is drawn: earlier values stand beside the present ones, and a process beside its change."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from bayessem.diagrams.content import Link, Mark, Panel, Variable
from bayessem.spec.description.table import Block
from bayessem.syntax.statements import Lag


def with_time(panel: Panel, block: Block, labels: Mapping[str, str]) -> Panel:
    """Give the lags and the changes their titles and shapes. The user's own `labels` stay."""
    for lag in block.lags:
        panel = _with_lag(panel, lag) if lag.steps else _with_process(panel, lag)
    labelled = {name: tuple(labels[name].split("\n")) for name in block.terms if name in labels}
    return replace(panel, variables=tuple(replace(v, title=labelled.get(v.name, v.title)) for v in panel.variables))


def _with_lag(panel: Panel, lag: Lag) -> Panel:
    """The state also holds the lags that are shorter than a written one. They are not drawn."""
    if not any(link.source == lag.name for link in panel.paths):
        return panel.without([lag.name])
    present, when = _named(panel, lag.variable), f"at t − {lag.steps}"
    if lag.of_residual:
        return _with(panel, Variable(lag.name, (*_after("residual of", present), when), "latent", False))
    return _with(panel, Variable(lag.name, (*present.title, when), present.form, False))


def _with_process(panel: Panel, lag: Lag) -> Panel:
    """A variable with no error and no predictor is its own process, and they share one shape."""
    present = _named(panel, lag.variable)
    panel = _with(panel, replace(_named(panel, lag.driver), title=_after("change in", present), form="latent"))
    if present.variance or present.is_endogenous:
        panel = _with(panel, Variable(lag.name, _after("process of", present), "latent", False))
        panel = _with(panel, replace(present, is_endogenous=True))
        return replace(
            panel, paths=(*panel.paths, Link(lag.name, present.name, Mark("1", is_fixed=True), "regression"))
        )
    paths = (replace(link, source=present.name) if link.source == lag.name else link for link in panel.paths)
    return replace(panel, paths=tuple(paths)).without([lag.name])


def _named(panel: Panel, name: str) -> Variable:
    return next(variable for variable in panel.variables if variable.name == name)


def _after(words: str, variable: Variable) -> tuple[str, ...]:
    return f"{words} {variable.title[0]}", *variable.title[1:]


def _with(panel: Panel, changed: Variable) -> Panel:
    return replace(panel, variables=tuple(changed if v.name == changed.name else v for v in panel.variables))


def legend_of_time(block: Block) -> Iterator[str]:
    if any(lag.steps for lag in block.lags):
        yield "Earlier values are centred."
    if block.processes:
        yield "A change is for one unit of time. Its paths are the drift, and its error the diffusion."
