"""What `Fit.report()` returns."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.data.writing import as_path, replacing, write_bytes
from bayessem.posterior.quantities import Interval
from bayessem.show.apa import Wording, apa_table
from bayessem.show.document import Bullets, Document, Paragraph, Shown
from bayessem.show.latex import latex_document
from bayessem.show.page import Exhibit, Section, page_of
from bayessem.show.tables import write_table
from bayessem.show.word import word_document

FORMATS = ("csv", "tex", "docx")


def html_path(path: str | os.PathLike[str]) -> Path:
    """Other suffixes are refused, so that a typo cannot overwrite the data or a saved fit."""
    if as_path(path).suffix.lower() not in (".html", ".htm"):
        raise BayesSEMError(f"A report is a web page, so '{path}' must end in .html. A browser prints it to PDF.")
    return as_path(path)


def document_path(path: str | os.PathLike[str]) -> Path:
    if as_path(path).suffix.lower() not in (".docx", ".tex"):
        raise BayesSEMError(f"'{path}' names no format of documents. End it in .docx or .tex.")
    return as_path(path)


class Report(Shown):
    """The whole analysis of a fit. It prints its verdict.

    Attributes
    ----------
    verdict
        Whether the sampler converged, what is not identified, and whether the model fits, as plain sentences.
    methods
        A paragraph to paste into a manuscript.
    tables
        Each table by its name, as a DataFrame with all digits.
    html
        The page.

    Examples
    --------
    >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).report().methods[:31]
    'We fitted a Bayesian structural'
    """

    def __init__(
        self,
        title: str,
        verdict: Sequence[str],
        methods: str,
        sections: Sequence[Section],
        variables: Collection[str],
        interval: Interval,
    ) -> None:
        self.verdict, self.methods, self.html = list(verdict), methods, page_of(title, sections)
        parts = [part for section in sections for part in section.parts]
        self._exhibits = {part.name: part for part in parts if isinstance(part, Exhibit)}
        self.tables: dict[str, pd.DataFrame] = {name: exhibit.frame for name, exhibit in self._exhibits.items()}
        self._variables, self._interval = variables, interval

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page. If that fails, an old file stays whole.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).report().write("report.html")
        """
        with replacing(html_path(path)) as draft:
            draft.write_text(self.html, encoding="utf-8")

    def write_document(
        self, path: str | os.PathLike[str], labels: Mapping[str, str] | None = None, tables: Sequence[str] | None = None
    ) -> None:
        """Write the tables as one Word (`.docx`) or LaTeX (`.tex`) document in APA style.

        Parameters
        ----------
        labels
            Your own names for variables and for `:=`, such as `{"x4": "Paragraph comprehension"}`.
        tables
            Names from `tables`, in the order that you want. By default, all.

        Examples
        --------
        >>> report = bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).report()
        >>> report.write_document("tables.tex", labels={"x1": "Visual perception"}, tables=["variables", "estimates"])
        """
        is_word, labels = document_path(path).suffix.lower() == ".docx", {} if labels is None else labels
        if not isinstance(labels, Mapping):
            raise BayesSEMError("labels must be a dict from the variables' names to yours.")
        names = [tables] if isinstance(tables, str) else list(tables or self.tables)
        for option, given, known in (("labels", labels, self._variables), ("tables", names, self.tables)):
            for name in given:
                if name not in known:
                    advice = suggest(str(name), known) or f" It has {listing(known, 20)}."
                    raise BayesSEMError(f"{option} names '{name}', which is not in this report.{advice}")
        wording = Wording(self._variables, {name: " ".join(str(text).split()) for name, text in labels.items()})
        apa_tables = [apa_table(self._exhibits[name], wording, self._interval) for name in names]
        write_bytes(path, word_document(apa_tables) if is_word else latex_document(apa_tables).encode())

    def write_tables(self, folder: str | os.PathLike[str], format: str = "csv") -> list[Path]:
        """Write each table into a folder, which is made if need be, as `csv`, `tex` or `docx`. Return the paths.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).report().write_tables("tables", "tex")[0].name
        'estimates.tex'
        """
        if format not in FORMATS:
            raise BayesSEMError(f"format must be {listing(FORMATS, last='or')}, not {format!r}.")
        try:
            as_path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BayesSEMError(f"Cannot make the folder '{folder}': {error.strerror}. Choose another.") from None
        paths = [as_path(folder) / f"{name}.{format}" for name in self.tables]
        for path, frame in zip(paths, self.tables.values(), strict=True):
            write_table(frame, path)
        return paths

    def _document(self) -> Document:
        return [Bullets(self.verdict), Paragraph(f"Tables: {', '.join(self.tables)}.")]
