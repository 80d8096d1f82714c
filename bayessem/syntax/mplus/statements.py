"""The statements of Mplus's MODEL commands, as lines of lavaan's notation."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, groupby, product
from typing import Any

from bayessem.syntax.mplus.lists import MOST_TERMS, Mention, NotUnderstoodError, mentions_in, names_in
from bayessem.syntax.mplus.settings import WITH_LEVELS, Settings
from bayessem.syntax.pasted import numbered_range

_OPERATORS = {"BY": "=~", "ON": "~", "PON": "~", "WITH": "~~", "PWITH": "~~"}
_FUNCTIONS = {"exp": "exp", "log": "log", "sqrt": "sqrt", "abs": "abs", "phi": "pnorm"}
_UNTRANSLATED = "# no translation: "


@dataclass(frozen=True, slots=True)
class Term:
    """One parameter. An intercept's `right` is 1."""

    left: str
    operator: str
    right: str
    modifiers: str = ""
    level: int = 1
    statement: int = 0  # the terms of a statement share a line
    is_growth: bool = False

    @property
    def is_lag(self) -> bool:
        return self.right.startswith("lag(")

    @property
    def parameter(self) -> tuple[object, ...]:
        ends = sorted((self.left, self.right)) if self.operator == "~~" else (self.left, self.right)
        return self.level, self.operator, *ends


class Translation:
    """Takes the commands in their order. As in Mplus, the last statement about a parameter holds."""

    def __init__(self, settings: Settings, is_mixed: bool) -> None:
        self._settings, self._is_mixed = settings, is_mixed
        self._entries: dict[object, Term | str] = {}
        self._markers: dict[tuple[int, str], str] = {}
        self._new: list[str] = []
        self._defined: set[str] = set()
        self._level = 1
        self.slopes: list[str] = []
        self.has_levels = bool(settings.types & WITH_LEVELS)
        self.untranslated_names: set[str] = set()

    @property
    def terms(self) -> list[Term]:
        return [entry for entry in self._entries.values() if isinstance(entry, Term)]

    def lines(self) -> Iterator[str]:
        def line_of(entry: Term | str) -> object:
            return entry if isinstance(entry, str) else (entry.statement, entry.left, entry.operator)

        for _, entries in groupby(self._entries.values(), line_of):
            first, *others = entries
            if isinstance(first, str):
                yield first
            else:
                right = " + ".join(self._right_side(term) for term in (first, *others) if isinstance(term, Term))
                yield f"{first.left} {first.operator} {right}{'  # growth' if first.is_growth else ''}"

    def _right_side(self, term: Term) -> str:
        """Under maximum likelihood, Mplus's random slope multiplies the whole of a predictor that is at two levels."""
        is_slope = term.operator == "~" and term.modifiers.startswith("rv(")
        if is_slope and self._settings.words.get("ESTIMATOR") != "BAYES":
            above = {name for other in self.terms if other.level > term.level for name in (other.left, other.right)}
            if term.right in above - {other.left for other in self.terms if other.operator == "=~"}:
                return f"{term.modifiers}whole({term.right})"
        return term.modifiers + term.right

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        indicators = {term.right for term in self.terms if term.operator == "=~" and not term.is_growth}
        if indicators and "group" in self._settings.options:
            ordinal = indicators.intersection(self._settings.options.get("ordered", ()))
            options["group_equal"] = ["loadings"]
            if indicators - ordinal:
                options["group_equal"].append("intercepts")
            if ordinal:
                options["group_equal"].append("thresholds")
        if any(term.is_growth for term in self.terms):
            options["growth"] = True
        return options

    def left_out(self) -> Iterator[str]:
        if any(line.startswith(_UNTRANSLATED) for line in self.lines()):
            yield "The statements marked 'no translation'."
        if free := [name for name in self._new if name not in self._defined]:
            yield f"NEW parameters that no equation defines: {', '.join(free)}."

    def read(self, command: str, body: str) -> None:
        """A heading that is not understood, such as %c#1%, takes its statements with it."""
        heading = ""
        for piece in re.split(r"(%[^%;\n]*%)", body):
            if re.fullmatch(r"%.*%", piece) and command == "MODEL":
                heading = "" if self._enter(piece[1:-1].split()) else f"{piece} "
                continue
            if re.fullmatch(r"%.*%", piece) and self._owner_of(command):
                heading = f"{piece} "
                continue
            for statement in re.split(r"[;\n]" if self._is_mixed or ";" not in body else ";", piece):
                if words := " ".join(statement.split()):
                    self._add(command, heading, statement.strip(), words)

    def _enter(self, heading: list[str]) -> bool:
        clusters = self._settings.options.get("cluster")
        match [word.upper() for word in heading[:1]] + heading[1:]:
            case ["OVERALL"]:
                return True
            case ["WITHIN"]:
                self._level = 1
            case ["BETWEEN"]:
                self._level = 2
            case ["BETWEEN", name] if isinstance(clusters, list) and name in clusters:
                self._level = 2 + clusters.index(name)
            case _:
                return False
        self.has_levels = True
        is_crossed = "crossed" in self._settings.options and self._level > 1
        self._add_line(f"level: {heading[-1] if is_crossed else self._level}")
        return True

    def _add_line(self, line: str) -> None:
        self._entries[len(self._entries)] = line

    def _add(self, command: str, heading: str, statement: str, words: str) -> None:
        with suppress(NotUnderstoodError):
            if command == "MODEL CONSTRAINT":
                return self._constraint(words)
            if effect := re.fullmatch(r"(\w+) IND (?:\w+ )*(\w+)", words, re.IGNORECASE):
                return self._add_line(f"# after the fit: fit.effects('{effect[2]}', '{effect[1]}')")
            if command == "MODEL" and not heading:
                return self._statement(statement, words)
            if owner := self._owner_of(command):
                return self._in_class_of(owner, statement, words)
        self._add_line(f"{_UNTRANSLATED}{'' if command == 'MODEL' else command + ': '}{heading}{words}")
        if command == "MODEL" and not heading:
            self.untranslated_names.update(re.findall(r"\w+", words))
            for ends in set(re.findall(r"\b\w+ ?- ?\w+", words)):
                with suppress(NotUnderstoodError):
                    self.untranslated_names.update(names_in(ends, self._settings.order))

    def _owner_of(self, command: str) -> str | None:
        """Return the class variable of a command such as MODEL c1. With levels, its lines would need a block."""
        variables = self._settings.options.get("classes")
        names = variables if isinstance(variables, dict) and not self.has_levels else ()
        return next((name for name in names if command == f"MODEL {name.upper()}"), None)

    def _in_class_of(self, owner: str, statement: str, words: str) -> None:
        """Say once what the classes' sections name. A value or a label for one class is left to the reader."""
        terms, variables = self._terms(statement), self._settings.options["classes"]
        if all(term.operator == "|" or term.right == "1" for term in terms) and "#" not in words:
            line = f"{owner} =~ {' + '.join(dict.fromkeys(term.left for term in terms))}"
        elif all(term.operator == "~" and term.left == terms[0].left and term.left in variables for term in terms):
            line = f"{terms[0].left} ~ {' + '.join(f'{owner}:{term.right}' for term in terms)}"
        else:
            raise NotUnderstoodError
        self._entries[line] = line
        if any(term.modifiers for term in terms):
            raise NotUnderstoodError

    def _constraint(self, words: str) -> None:
        """An equation defines a new parameter once. Any other is an equality."""
        if new := re.fullmatch(r"NEW ?\((.*)\)", words, re.IGNORECASE):
            self._new += [mention.name for mention in mentions_in(new[1], ())]
            return
        if any(name.lower() not in _FUNCTIONS for name in re.findall(r"\b(\w+) ?\(", words)):
            raise NotUnderstoodError
        words = re.sub(r"\b(\w+) ?\(", lambda call: f"{_FUNCTIONS[call[1].lower()]}(", words)
        if equation := re.fullmatch(r"([^<>=:]+?) ?= ?([^=]+)", words):
            name = equation[1]
            labels = {label for term in self.terms for label in term.modifiers.split("*")}
            is_new = name in self._new if self._new else name.isidentifier() and name not in labels
            words = f"{name} {':=' if is_new and name not in self._defined else '=='} {equation[2]}"
            self._defined.add(name)
        self._add_line(words)

    def _statement(self, statement: str, words: str) -> None:
        if self._is_mixed and re.search("~|:=", words) and not re.search(r"\bBY\b", words):
            return self._add_line(words)
        if slope := re.fullmatch(r"(\w+) ?\| ?(\w+\^?) (ON|BY) (\w+(?:[&^]\d+)?)", words, re.IGNORECASE):
            self.slopes.append(slope[1])
            terms = [Term(slope[2], _OPERATORS[slope[3].upper()], slope[4], f'rv("{slope[1]}")*')]
        elif self.has_levels and (variance := re.fullmatch(r"(\w+) ?\| ?(\w+)", words)):
            self.slopes.append(variance[1])
            terms = [Term(variance[2], "~~", variance[2], f'rv("{variance[1]}")*')]
        elif re.search(r"(?i)\b(XWITH|AT)\b", words):
            raise NotUnderstoodError
        elif "|" in words:
            terms = self._growth(*words.split("|", 1))
        else:
            terms = self._terms(re.sub(r"\(\s*&\d+\s*\)", "", statement))  # which lets a factor be lagged
        terms = list(map(_with_lags, terms))
        number = len(self._entries)
        for term in terms:
            term = replace(term, level=self._level, statement=number)
            if term.operator == "=~":
                self._markers.setdefault((term.level, term.left), term.right)
            if isinstance(earlier := self._entries.get(term.parameter), Term):
                term = replace(earlier, modifiers=term.modifiers)
            self._entries[term.parameter] = term

    def _growth(self, left: str, right: str) -> list[Term]:
        factors, occasions = names_in(left), mentions_in(right, self._settings.order)
        if (
            len(factors) > 4
            or not occasions
            or not all(mention.fixed and abs(float(mention.fixed)) < 1e9 for mention in occasions)
        ):
            raise NotUnderstoodError
        return [
            Term(factor, "=~", mention.name, f"{float(mention.fixed) ** power:.12g}*", is_growth=True)
            for power, factor in enumerate(factors)
            for mention in occasions
        ]

    def _terms(self, statement: str) -> list[Term]:
        """Labels cover only the line that they end."""
        *head, right = re.split(rf"\b({'|'.join(_OPERATORS)})\b", statement, maxsplit=1, flags=re.IGNORECASE)
        word, lefts = (head[1].upper(), names_in(head[0], self._settings.order)) if head else ("", [])
        if not head and statement.startswith("["):
            word, right = "MEAN", re.sub(r"[\[\]]", " ", right)
        terms: list[Term] = []
        for line in re.sub(r"(?<!\s)\s++\(", " (", right).splitlines() if "(" in right else [right]:
            if not (parts := re.fullmatch(r"([^()]*)(?:\(([\w\s,-]+)\)\s*)?", line)):
                raise NotUnderstoodError
            pairs = _pairs(word, lefts, mentions_in(parts[1], self._settings.order))
            for (left, mention), label in zip(pairs, _labels(parts[2] or "", len(pairs)), strict=True):
                terms.append(self._term(word, left, mention, label, is_first=not terms))
            if len(terms) > MOST_TERMS:
                raise NotUnderstoodError
        if not terms or (word == "BY" and len(lefts) > 1):
            raise NotUnderstoodError
        return terms

    def _term(self, word: str, left: str, mention: Mention, label: str, is_first: bool) -> Term:
        """A fixed parameter takes no label, which here would fix all others that have it."""
        modifiers = f"start({mention.start})*{label}" if mention.start else label
        marker = self._markers.get((self._level, left))
        if mention.fixed:
            modifiers = f"{mention.fixed}*"
        elif word == "BY" and (mention.name == marker if marker else is_first):
            if marker and not mention.is_starred:
                raise NotUnderstoodError
            modifiers = f"NA*{modifiers}" if mention.is_starred else ""
        name, _, threshold = mention.name.partition("$")
        if word == "MEAN":
            return Term(name, "|", f"t{threshold}", modifiers) if threshold else Term(name, "~", "1", modifiers)
        if threshold:
            raise NotUnderstoodError
        left = "class" if left == self._settings.class_variable else left
        return Term(left, _OPERATORS.get(word, "~~"), name, modifiers)


def _with_lags(term: Term) -> Term:
    """Translate `y ON x&2`, and `y^ ON x^2` between residuals. Here a lag can only be a predictor."""
    lag = re.fullmatch(r"(\w+)([&^])(\d+)", term.right)
    left = term.left.removesuffix("^") if lag and lag[2] == "^" else term.left
    if re.search("[&^]", left if lag and term.operator == "~" else left + term.right):
        raise NotUnderstoodError
    if not lag:
        return term
    earlier = f"residual({lag[1]})" if lag[2] == "^" else lag[1]
    return replace(term, left=left, right=f"lag({earlier})" if lag[3] == "1" else f"lag({earlier}, {lag[3]})")


def _pairs(word: str, lefts: list[str], mentions: list[Mention]) -> list[tuple[str, Mention]]:
    if word not in _OPERATORS:
        return [(mention.name, mention) for mention in mentions]
    if word == "WITH" and lefts == [mention.name for mention in mentions] and len(mentions) ** 2 < MOST_TERMS:
        return [(one.name, other) for one, other in combinations(mentions, 2)]
    if word.startswith("P") and len(lefts) == len(mentions):
        return list(zip(lefts, mentions, strict=True))
    if word.startswith("P") or len(lefts) * len(mentions) > MOST_TERMS:
        raise NotUnderstoodError
    return [(left, mention) for left, mention in product(lefts, mentions) if left != mention.name]


def _labels(text: str, count: int) -> list[str]:
    """Return a modifier for each of `count` parameters: one label for all, or one each."""
    words = re.sub(r" ?- ?", "-", " ".join(text.replace(",", " ").split())).split()
    runs = [numbered_range(*word.split("-", 1)) if "-" in word else [word] for word in words]
    labels = [f"equal{name}*" if name.isdigit() else f"{name}*" for run in runs for name in run] or [""]
    if not all(runs) or len(labels) not in (1, count):
        raise NotUnderstoodError
    return labels * count if len(labels) == 1 else labels
