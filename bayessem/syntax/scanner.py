"""Text to tokens."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from bayessem.common.errors import BayesSEMError

MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of the text that a user wrote."""

    source: str = field(repr=False)
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    def to(self, other: "Span") -> "Span":
        return Span(self.source, self.start, other.end)

    def error(self, message: str) -> BayesSEMError:
        """Return an error that quotes the line and underlines this span."""
        before = self.source[: self.start].rpartition("\n")[2].lstrip().replace("\t", " ")[-100:]
        rest = self.source[self.start :].partition("\n")[0].replace("\t", " ")[:160]
        marks = " " * display_width(before) + "^" * max(display_width(rest[: self.end - self.start]), 1)
        error = TextError(f"line {self.line}: {message}\n    {before}{rest.rstrip()}\n    {marks}")
        error.reason, error.culprit, error.span = message, self.text, self
        return error


class TextError(BayesSEMError):
    """Keeps its parts, so that a mistake in a translated text can be shown in the user's own."""

    reason: str
    culprit: str
    span: Span


def display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c))


@dataclass(frozen=True, slots=True)
class Token:
    kind: Literal["name", "number", "string", "symbol", "newline"]
    text: str
    span: Span

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols


type Tokens = list[Token]


def span_of(tokens: Tokens) -> Span:
    return tokens[0].span.to(tokens[-1].span)


# Any non-ASCII character may enter a name here. `_checked_name` then points at those that are no letters.
_LETTER = r"[^\x00-\x40\[-^`{-\x7f\s\u02dc\u200b\ufeff]"
_NAME = rf"(?:\.|{_LETTER})(?:[.0-9]|{_LETTER})*"
_TOKEN = re.compile(
    rf"""(?P<skip>(?:[^\S\n]|[\u200b\ufeff])+|[#!][^\n]*)
      |(?P<newline>\n)
      |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      |(?P<name>{_NAME})
      |`(?P<quoted>[^`\n]+)`
      |(?P<string>"[^"\n]*"|'[^'\n]*')
      |(?P<symbol>=[ ]*[~˜]|[~˜]\*[~˜]|[~˜][ ]*[~˜]|[<|][~˜]|[~˜]=|:[ ]*=|==|<=|>=|\*\*|[-+*/^?:;,()\[\]<>=|%~˜])""",
    re.VERBOSE,
)
_TYPESET = dict.fromkeys("“”„‘’", '"') | dict.fromkeys("∼～", "~") | dict.fromkeys("−–—", "-")
_TYPESET |= {"×": "*", "∗": "*", "＋": "+", "＝": "=", "≤": "<", "≥": ">"}


def scan(text: str) -> Iterator[Token]:
    """Yield the tokens of `text`, without its comments and spaces."""
    if len(text) > MAX_CHARACTERS:
        raise BayesSEMError(f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten it.")
    source = text.replace("\r\n", "\n").replace("\r", "\n")
    position = 0
    while position < len(source):
        match = _TOKEN.match(source, position)
        if match is None:
            raise _stray(Span(source, position, position + 1))
        span, position = Span(source, *match.span()), match.end()
        match match.lastgroup:
            case "name":
                yield Token("name", _checked_name(span), span)
            case "quoted":
                yield Token("name", match["quoted"], span)
            case "string":
                yield Token("string", span.text[1:-1], span)
            case "symbol":
                yield Token("symbol", span.text.replace(" ", "").replace("˜", "~").replace("**", "^"), span)
            case "number" | "newline" as kind:
                yield Token(kind, span.text, span)


def quote(name: str) -> str:
    """Return `name` as model text has to spell it."""
    plain = re.fullmatch(_NAME, name) and not re.match(r"\.[0-9]", name) and all(map(_fits_a_name, name))
    return name if plain else f"`{name}`"


def _fits_a_name(character: str) -> bool:
    return character == "." or f"a{character}".isidentifier()


def _checked_name(span: Span) -> str:
    for position, character in enumerate(span.text, span.start):
        if not _fits_a_name(character):
            raise _stray(Span(span.source, position, position + 1))
    return span.text


def _stray(span: Span) -> BayesSEMError:
    character = span.text
    if character in _TYPESET:
        return span.error(f"{character} is a typeset character. Type a plain {_TYPESET[character]} in its place.")
    if character == "@":
        return span.error("'@' is Mplus's notation. To fix a value, write it before the name: 1*x for x@1.")
    if character in "\"'`":
        return span.error(f"this {character} is never closed, or encloses nothing. Close it on the same line.")
    return span.error(f"{character!r} has no meaning here. If it is part of a name, put the name in `back-quotes`.")
