"""Writes the lavaan text that gives exactly these parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.build import build_table
from bayessem.spec.description.options import Design, Options
from bayessem.spec.description.table import Block, Parameter, kind_of
from bayessem.syntax.lavaan import parse
from bayessem.syntax.scanner import quote
from bayessem.syntax.statements import Operator

PLAIN_DEFAULTS = {"defaults": "sem", "std_lv": False, "orthogonal": False, "growth": False, "effect_coding": False}
_ORDER = ("=~", "~", "~~", "~1", "|")


@dataclass(frozen=True, slots=True)
class Plan:
    """A model's parameters. A covariance that is not among them is zero. `lines` are definitions and constraints."""

    blocks: Sequence[Block]
    parameters: Sequence[Parameter]
    lines: Sequence[str] = ()
    products: frozenset[str] = frozenset()  # names such as x:z, which are not to be quoted


def row(lhs: str, op: Operator, rhs: str, latents: Sequence[str], value: float | str | None = None) -> Parameter:
    """Return a parameter that a number fixes, or a text labels."""
    fixed, label = (None, value) if isinstance(value, str) else (value, None)
    return Parameter(lhs, op, rhs, kind_of(lhs, op, rhs, latents), fixed=fixed, label=label)


def without_defaults(options: Mapping[str, Any], call: str) -> Mapping[str, Any]:
    """Refuse the options that change lavaan's defaults, as a translation leaves nothing to them."""
    for name in (name for name, plain in PLAIN_DEFAULTS.items() if options.get(name, plain) != plain):
        raise BayesSEMError(f"{call} takes no {name}=. Fix or free those parameters in the model itself.")
    return options


def text_of(plan: Plan, options: Options | None = None, design: Design | None = None) -> str:
    """Write the paths, see what lavaan adds to them, and then override the defaults that differ."""
    options, design = options or Options(), design or Design()
    skeleton = list(_skeleton(plan))
    bare = replace(plan, lines=())
    unlabelled = [replace(p, fixed=None, label=None, prior=None) if p.lhs != p.rhs else p for p in skeleton]
    defaults = build_table(parse(_text(bare, unlabelled, set())), options, design).parameters
    by_default = {_key(p): p for p in defaults}
    wanted = {_key(p) for p in plan.parameters}
    written = {_key(p): p for p in skeleton}
    for p in plan.parameters:
        default = by_default.get(_key(p))
        if p.label or p.prior or p.start is not None or p.fixed != (default.fixed if default else 0):
            written.setdefault(_key(p), p)
    unwanted = [replace(p, fixed=0.0) for p in defaults if p.kind == "covariances" and _key(p) not in wanted]
    markers = {
        _key(p)
        for p in defaults
        if (p.op == "=~" and p.fixed)
        or (p.op == "~1" and p.fixed == 0 and p.kind == "intercepts" and plan.blocks[p.block].level)
    }
    return _text(plan, [*written.values(), *unwanted], markers)


def _key(p: Parameter) -> tuple[int, str]:
    return p.block, min(p.stems)


def _skeleton(plan: Plan) -> Iterator[Parameter]:
    """Yield the parameters that decide each variable's role: the paths, and a mention of what is latent or modelled."""
    for number, block in enumerate(plan.blocks):
        in_block = [p for p in plan.parameters if p.block == number]
        paths = [p for p in in_block if p.is_path]
        yield from paths
        measured, caused = {p.lhs for p in paths if p.op == "=~"}, {p.target.name for p in paths}
        for name in (name for name in block.latents if name not in measured):
            yield Parameter(name, "=~", name, "loadings", number, fixed=0.0)
        random = set(block.observed) - caused - set(block.modelled_covariates)
        yield from (p for p in in_block if p.kind == "variances" and p.lhs in random)


def _text(plan: Plan, parameters: Sequence[Parameter], markers: set[tuple[int, str]]) -> str:
    def name(variable: str) -> str:
        return ":".join(map(quote, variable.split(":"))) if variable in plan.products else quote(variable)

    def term(p: Parameter) -> str:
        if p.op == "=~" and not p.is_path:
            return "0"
        freed = "NA" if _key(p) in markers else None
        modifiers = [
            freed if p.fixed is None else _number(p.fixed),
            p.label and ('"NA"' if p.label == "NA" else quote(p.label)),
            None if p.start is None else f"start({_number(p.start)})",
            p.prior and f'prior("{p.prior}")',
        ]
        return "*".join([*filter(None, modifiers), "1" if p.op == "~1" else name(p.rhs)])

    lines, indent = [], "  " if len(plan.blocks) > 1 else ""
    populations = list(dict.fromkeys(block.population for block in plan.blocks))
    for number, block in enumerate(plan.blocks):
        if block.population is not None and block.level in (None, 1):
            heading = populations.index(block.population) + 1 if _is_awkward(plan) else quote(block.population)
            lines.append(f"group: {heading}")
        if block.level is not None:
            lines.append(f"level: {quote(block.unit.name) if block.unit.is_crossed else block.level}")
        in_block = [p for p in parameters if p.block == number]
        first_seen = {lhs: place for place, lhs in enumerate(dict.fromkeys(p.lhs for p in in_block))}
        in_block.sort(key=lambda p: (_ORDER.index(p.op), p.kind == "covariances", first_seen[p.lhs]))
        for (lhs, op, _), run in groupby(in_block, lambda p: (p.lhs, p.op, p.kind)):
            lines.append(f"{indent}{name(lhs)} {op.removesuffix('1')} {' + '.join(map(term, run))}")
    return "\n".join([*lines, *plan.lines])


def _is_awkward(plan: Plan) -> bool:
    """Whether some group's name cannot be quoted, so that the blocks go by number."""
    return any(set(block.population or "") & set("`\n\r") for block in plan.blocks)


def _number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")
