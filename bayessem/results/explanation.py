"""What `Identification.explain()` returns."""

from collections.abc import Iterator, Sequence

from bayessem.common.errors import counted, listing
from bayessem.identification.argument import verdict_of
from bayessem.identification.stages import Stage
from bayessem.show.document import Bullets, Document, Element, Paragraph, Shown


class Explanation(Shown):
    """An argument by the textbook rules, followed by the rank.

    Attributes
    ----------
    stages
        Each has a `title` and `steps`. A step has a `rule`, its `source`, a `text`, and whether it `holds`.
    verdict
        True where the rules prove the model identified, False where they prove that it is not, and else None.

    Examples
    --------
    >>> bs.Model("f =~ x1 + b*x2 + x3").identify().explain().verdict
    True
    """

    def __init__(self, stages: Sequence[Stage], deficiency: int, unidentified: Sequence[str], method: str) -> None:
        self.stages, self.verdict = list(stages), verdict_of(stages)
        self._deficiency, self._unidentified, self._method = deficiency, unidentified, method

    @property
    def rules(self) -> list[str]:
        """The names of the rules that the argument uses.

        Examples
        --------
        >>> bs.Model("f =~ x1 + b*x2 + x3").identify().explain().rules[1]
        'Three-indicator rule'
        """
        return list(dict.fromkeys(step.rule for stage in self.stages for step in stage.steps if step.rule))

    def _document(self) -> Document:
        return [*self._argument(), Paragraph("Conclusion", strong=True), Paragraph(self._conclusion())]

    def _argument(self) -> Iterator[Element]:
        for stage in self.stages:
            yield Paragraph(stage.title, strong=True)
            texts = []
            for step in stage.steps:
                heading = f"{step.rule} fails" if step.holds is False else step.rule
                texts.append(f"{heading} ({step.source}). {step.text}" if step.rule else step.text)
            yield Bullets(texts)

    def _conclusion(self) -> str:
        if self._deficiency:
            flat = counted(self._deficiency, "flat direction")
            exact = f"the model is not identified, with {flat} among {listing(self._unidentified)}"
        else:
            exact = "every parameter is locally identified"
        kind = f"{self._method} on the rank" if "bound" in self._method else f"{self._method} rank"
        rules = {
            True: "By these rules the model is identified, at all but exceptional values.",
            False: "By these rules the model is not identified.",
            None: f"No rule settles this model, so the verdict rests on the {kind} alone.",
        }[self.verdict]
        rank = "exact rank of the moments' Jacobian" if self._method == "exact" else kind
        return f"{rules} The {rank} shows that {exact}."
