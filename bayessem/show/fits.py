"""A fit and its diagnosis."""

import math
from collections.abc import Sequence

import pandas as pd

from bayessem.data.sample import Sample
from bayessem.posterior.cautions import Finding
from bayessem.show.document import Bullets, Document, Grid, Paragraph
from bayessem.show.models import describe_data, in_sections, titled
from bayessem.spec.specification import Specification

MOST_EVIDENCE = 20


def _figures(values: Sequence[float], sd: float) -> list[str]:
    """Show three decimals, or as many as the SD's first two digits need."""
    decimals = 1 - math.floor(math.log10(sd)) if 0 < sd < math.inf else 3
    form = ".3e" if abs(decimals) > 7 else f".{max(decimals, 3 if sd < 10 else 0)}f"
    return ["" if math.isnan(value) else f"{value:z{form}}" for value in values]


def _cell(value: float, form: str) -> str:
    return "" if math.isnan(value) else f"{value:{form}}"


def _headlines(findings: Sequence[Finding]) -> list[Paragraph]:
    return [
        Paragraph(finding.text, strong=place == 0 or finding.kind != "converged")
        for place, finding in enumerate(findings)
    ]


def describe_fit(
    spec: Specification,
    sample: Sample,
    summary: pd.DataFrame,
    verdicts: Sequence[Finding],
    notes: Sequence[str],
    seed: int | None,
) -> Document:
    table, marked = spec.table, bool((summary["status"] != "identified").any())

    def line(title: str, name: str, prior: str) -> list[str]:
        row = summary.loc[name]
        figures = _figures(row[["mean", "sd", "lower", "upper"]].tolist(), row["sd"])
        status = ["" if row["status"] == "identified" else row["status"]] * marked
        return [title, *figures, _cell(row["ess_bulk"], ".0f"), _cell(row["r_hat"], ".3f"), *status, prior]

    rows: list[Sequence[str] | str] = [
        row
        if isinstance(row, str)
        else line(titled(table, row), table.parameters[row].name, spec.describe_prior(row) or "")
        for row in in_sections(table, table.free)
    ]
    if table.definitions:
        rows += ["Defined", *(line(name, name, f":= {e.span.text}") for name, e in table.definitions.items())]
    undefined = summary["undefined"][summary["undefined"] > 0] if "undefined" in summary else {}
    gaps = [
        f"{name} is undefined in {count:,} draws, which its figures leave out." for name, count in undefined.items()
    ]
    header = ["", "mean", "sd", "2.5%", "97.5%", "ESS", "R-hat", *["status"] * marked, "prior"]
    origin = f"Data: {describe_data(table, sample)}." + (f" Seed: {seed}." if seed is not None else "")
    return [*_headlines(verdicts), Bullets([origin, *notes, *gaps]), Grid(header, "<>>>>>>" + "<" * (1 + marked), rows)]


def describe_diagnosis(verdicts: Sequence[Finding], others: Sequence[Finding], evidence: pd.DataFrame) -> Document:
    flagged = evidence[evidence["status"] != "identified"]
    texts = [finding.text for finding in others]
    if flagged.empty:
        return [*_headlines(verdicts), Paragraph("Every parameter is identified, and none is weak."), Bullets(texts)]
    figures = ["prior_sd", "posterior_sd", "likelihood_se", "prior_sensitivity", "likelihood_sensitivity"]
    rows = [
        [str(name), row["status"], *(_cell(row[f], ".3g") for f in figures)]
        for name, row in flagged.head(MOST_EVIDENCE).iterrows()
    ]
    header = ["", "status", "prior SD", "posterior SD", "likelihood SE", "sensitivity: prior", "likelihood"]
    more = [Paragraph("The attribute `evidence` has all rows.")] * (len(flagged) > MOST_EVIDENCE)
    return [*_headlines(verdicts), Bullets(texts), Grid(header, "<<>>>>>", rows), *more]
