"""Recognizes the formulas of R's lm, lme4, brms and poLCA, and says what to type in their place."""

import re
from dataclasses import dataclass, field
from itertools import combinations, product

from bayessem.common.errors import BayesSEMError
from bayessem.syntax.scanner import Span

_LONGEST, _MOST_BRACKETS, _MOST_TERMS = 2_000, 40, 200  # of a formula that gets advice
_STATEMENT = re.compile(r"(?:[+~,][ \t]*(?:#.*)?\n|\n(?=[ \t]*\+)|#.*|[^;\n])+")
_NAME = r"[^\W\d][\w.]*"
_MODIFIER = r"-?[\d.]+|NA|(?:c|rv|start|label|prior|equal|lower|upper|column)\(.*\)"
_IN_NUMPY = ("log", "log2", "log10", "log1p", "sqrt", "exp", "abs")
_NO_INTERCEPT = "0*1"

type Term = tuple[str, ...]  # the variables of a product


def formula_advice(place: Span) -> BayesSEMError | None:
    """Return what to type for the statement at this place, if it has a habit of R's formulas."""
    statement = next((match for match in _STATEMENT.finditer(place.source) if match.end() > place.start), None)
    text = " ".join(re.sub("#.*", "", statement[0]).split()) if statement else ""
    if call := re.fullmatch(r"(?:g?lm|g?lmer|brm|bf|poLCA)\((?:formula ?=)?(.*)\)", text):
        text = _split(call[1], ",")[0]
    sides = re.fullmatch(r"([^~]*[^~=<|])~([^~]+)", text)
    if not (statement and sides) or len(text) > _LONGEST or not text.count("(") == text.count(")") < _MOST_BRACKETS:
        return None
    formula = _Formula(is_r=bool(call))
    try:
        lines = formula.translated(sides[1].strip(), sides[2].strip())
    except _UnreadableError:
        return None
    if not formula.is_r:
        return None
    number = Span(place.source, *statement.span()).line
    shown = "".join(f"\n    {line}" for line in lines)
    steps = "".join(f"\n{step}" for step in dict.fromkeys(formula.steps))
    return BayesSEMError(f"line {number}: '{text}' is a formula of R. In lavaan's notation it is:{shown}{steps}")


class _UnreadableError(Exception):
    """The text is no formula of R either, so the parser's own error stands."""


@dataclass(slots=True)
class _Formula:
    is_r: bool = False  # whether anything was found that only R's formulas have
    steps: list[str] = field(default_factory=list)  # what the user must do besides typing the text
    random: dict[str, list[list[Term]]] = field(default_factory=dict)  # each cluster's sets of covarying effects

    def translated(self, left: str, right: str) -> list[str]:
        response, *additions = _split(left, "|")
        for addition in (addition for text in additions for addition in _split(text, "+")):
            self._addition(addition, response)
        bound = re.fullmatch(r"(?:c|mv)bind\((.*)\)", response)
        parts = _split(bound[1], ",") if bound else _split(response, "+")
        is_binomial = bool(bound) and any(len(_split(part, "-")) > 1 for part in parts)
        outcomes = ["y"] if is_binomial else [_written(term) for part in parts for term in self._terms(part)]
        terms = self._terms(right)
        self.is_r |= bool(bound)
        if response.startswith("cbind("):
            self._cbind(outcomes, [_written(term) for term in terms if term], is_binomial)
        if (_NO_INTERCEPT,) in terms:
            self.steps.append("0*1 fixes the intercept at 0. With a categorical predictor, leave it out.")
        if self.random:
            return self._levels(outcomes, terms)
        return [f"{' + '.join(outcomes)} ~ {' + '.join(_written(term) for term in terms if term) or 1}"]

    def _addition(self, addition: str, response: str) -> None:
        """brms puts facts about the response after a bar."""
        if not (call := re.fullmatch(r"(\w+)\((.*)\)", addition)):
            raise _UnreadableError
        self.is_r = True
        advice = {
            "weights": f"Pass frequency_weights='{call[2]}' for counts of rows, or a survey's as sampling_weights.",
            "cens": f"Pass censored={{'{response}': (floor, ceiling)}}. The limits are the same in all rows.",
            "trials": _binomial_advice(response),
            "mi": "Missing values need no mark.",
        }
        self.steps.append(advice.get(call[1], f"{addition} has no counterpart here, and is left out."))

    def _cbind(self, outcomes: list[str], predictors: list[str], is_binomial: bool) -> None:
        if not is_binomial:
            text = f"{' + '.join(outcomes)} | t1" + (f"; class ~ {' + '.join(predictors)}" if predictors else "")
            self.steps.append(f"For poLCA's latent classes, write '{text}', with classes=, ordered=True, link='logit'.")
        if is_binomial or len(outcomes) == 2:
            self.steps.append(_binomial_advice("y"))

    def _terms(self, text: str) -> list[Term]:
        """Expand a formula's operators, the loosest first. The intercept is the empty term."""
        terms: list[Term] = []
        for added in _split(text, "+"):
            kept, *removed = _split(added, "-")
            if removed and len(_split(removed[0], "*")) > 1 and not kept:  # lavaan's negative weight
                terms.append((added,))
                continue
            terms += self._crossed(kept) if kept or not removed else []
            for part in removed:
                self.is_r |= part == "1"
                unwanted = self._crossed(part)
                terms = [term for term in terms if term not in unwanted] + ([(_NO_INTERCEPT,)] if part == "1" else [])
        return list(dict.fromkeys(terms))

    def _crossed(self, text: str) -> list[Term]:
        if len(parts := _split(text, "*")) > 1:
            if re.fullmatch(_MODIFIER, parts[0]):
                return [(text,)]
            self.steps.append("R's x*z is x + z + x:z. If x was meant as a label of the path, keep x*z.")
            return _interactions([self._crossed(part) for part in parts], len(parts))
        if len(parts := _split(text, "/")) == 2 and all(re.fullmatch(_NAME, part) for part in parts):
            self.is_r = True
            return [(parts[0],), tuple(parts)]
        if len(parts := _split(text, ":")) > 1:
            return _products([self._crossed(part) for part in parts])
        if power := re.fullmatch(r"\((.*)\) ?\^ ?(\d)", text):
            self.is_r = True
            return _interactions([[term] for term in self._terms(power[1])], int(power[2]))
        if text.startswith("(") and text.endswith(")"):
            self.is_r = True
            return self._random_effects(text[1:-1]) if len(_split(text[1:-1], "|")) > 1 else self._terms(text[1:-1])
        if call := re.fullmatch(rf"(?:np\.)?({_NAME})\((.+)\)", text):
            terms = self._function(call[1], _split(call[2], ","))
            self.is_r |= terms is not None
            return [(text,)] if terms is None else terms
        if text == ".":
            self.is_r = True
            self.steps.append("Name each predictor in place of the dots.")
            return [("...",)]
        if not re.fullmatch(rf"{_NAME}|`.+`|[01]", text):
            raise _UnreadableError
        return [{"0": (_NO_INTERCEPT,), "1": ()}.get(text, (text,))]

    def _function(self, function: str, arguments: list[str]) -> list[Term] | None:
        """Return the terms of a call, or None if R's formulas have no such function."""
        first, rest = arguments[0], "".join(arguments[1:]).replace(" ", "")
        stem = "_".join(re.findall(r"\w+", first))
        values = f"data[{first!r}]" if re.fullmatch(_NAME, first) else f"data.eval({first.replace('^', '**')!r})"
        match function:
            case "factor" | "as.factor" | "C" | "relevel":
                name = re.sub(r"^[\w.]+\((.*)\)$", r"\1", first)
                self.steps.append(
                    f"Pass dummy_code={name!r}, or dummy_code={{{name!r}: [...]}} with the reference level first."
                )
                return [(name,)]
            case "offset":
                return [(f"1*{_written(term)}",) for term in self._crossed(first)]
            case "mi":
                return self._crossed(first)
            case "I" if power := re.fullmatch(rf"({_NAME}) ?(?:\^|\*\*) ?([2-4])", first):
                return [(power[1],) * int(power[2])]
            case "I" if re.fullmatch(rf"{_NAME}(?: ?\* ?{_NAME})+", first):
                return [tuple(_split(first, "*"))]
            case "I":
                return [self._new_column(f"new_{stem}", values)]
            case "poly" if degree := re.match(r"(?:degree=)?(\d)(?!\d)", rest):
                self.steps.append("The powers are raw, not orthogonal. They give the same curve.")
                return [(first,) * power for power in range(1, int(degree[1]) + 1)]
            case "scale" if not rest:
                return [self._new_column(f"z_{stem}", f"({values} - {values}.mean()) / {values}.std()")]
            case "scale" if re.fullmatch(r"(center=T(RUE)?)?scale=F(ALSE)?", rest):
                return [self._new_column(f"centred_{stem}", f"{values} - {values}.mean()")]
            case _ if function in _IN_NUMPY and not rest:
                return [self._new_column(f"{function}_{stem}", f"np.{function}({values})")]
            case "s" | "te" | "bs" | "ns" | "mo" | "Surv" | "poly" | "scale" | "log":
                self.steps.append(
                    f"{function}() has no counterpart here, and is left out. Add what you need as columns."
                )
                return [(first,)]
        return None

    def _new_column(self, name: str, values: str) -> Term:
        self.steps.append(f"Add this to the data as a column: data[{name!r}] = {values}")
        return (name,)

    def _random_effects(self, text: str) -> list[Term]:
        """Keep `x | a`, `x || a` or `x | a/b` for `_levels`. They add no fixed term."""
        inside, *_, grouping = _split(text, "|")
        terms = self._terms(inside)
        effects = [term for term in terms if term not in ((), (_NO_INTERCEPT,))]
        if (_NO_INTERCEPT,) not in terms:
            effects.insert(0, ())
        for part in _split(grouping, "/"):
            names = _split(part, ":")
            if not all(re.fullmatch(_NAME, name) for name in names):
                raise _UnreadableError
            cluster = next((name for name in names[::-1] if name not in self.random), names[-1])
            self.random.setdefault(cluster, []).extend([[e] for e in effects] if "||" in text else [effects])
        return []

    def _levels(self, outcomes: list[str], terms: list[Term]) -> list[str]:
        def name_of(outcome: str, effect: Term) -> str:
            return "_".join([outcome, "on", *effect]) if effect else outcome

        clusters = list(self.random)[::-1]  # R names the outermost first
        slopes = list(dict.fromkeys(e for sets in self.random.values() for effects in sets for e in effects if e))
        fixed = [_written(term) for term in terms if term and term not in (*slopes, (_NO_INTERCEPT,))]
        lines = ["level: 1"]
        for y in outcomes:
            paths = [*(f'rv("{name_of(y, slope)}")*{_written(slope)}' for slope in slopes), *fixed]
            lines.append(f"  {y} ~ {' + '.join(paths)}" if paths else f"  {y} ~~ {y}")
        for level, cluster in enumerate(clusters, 2):
            lines.append(f"level: {level}")
            sets = self.random[cluster]
            varying = list(dict.fromkeys(effect for effects in sets for effect in effects))
            for y in outcomes:
                for effect in ((), *slopes):
                    name = name_of(y, effect)
                    lines.append(f"  {name} ~~ {name}" if effect in varying else f"  {name} ~~ 0*{name}")
                    has_mean = effect in terms if effect else (_NO_INTERCEPT,) not in terms
                    if cluster == clusters[-1] and not has_mean:
                        lines.append(f"  {name} ~ 0*1")
                for one, other in combinations(varying, 2):
                    covary = any(one in effects and other in effects for effects in sets)
                    lines.append(f"  {name_of(y, one)} ~~ {'' if covary else '0*'}{name_of(y, other)}")
        if len(clusters) == 1:
            self.steps.append(f"Pass cluster={clusters[0]!r}.")
        else:
            self.steps.append(
                f"Pass cluster={clusters}, with the innermost first: swap the clusters and their blocks if need be. "
                "If they are crossed, and not nested, pass crossed=True too."
            )
        if fixed:
            self.steps.append("Move a predictor that is constant within each cluster to that cluster's level.")
        return lines


def _written(term: Term) -> str:
    return ":".join(term)


def _binomial_advice(outcome: str) -> str:
    return (
        f"Successes out of several trials need a row for each trial, with {outcome} as 0 or 1, "
        f"and ordered='{outcome}', link='logit'."
    )


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def _products(factors: list[list[Term]]) -> list[Term]:
    """Multiply out sums of terms."""
    terms: list[Term] = [()]
    for factor in factors:
        terms = [one + other for one, other in product(terms, factor)]
        if len(terms) > _MOST_TERMS:
            raise _UnreadableError
    return terms


def _interactions(factors: list[list[Term]], order: int) -> list[Term]:
    """Return the main effects, and all products of up to `order` factors."""
    terms: list[Term] = []
    for chosen in (chosen for size in range(1, order + 1) for chosen in combinations(factors, size)):
        terms += _products(list(chosen)) or [()]
        if len(terms) > _MOST_TERMS:
            raise _UnreadableError
    return terms
