"""A simulation study and a calibration."""

import math
from collections.abc import Sequence

import pandas as pd

from bayessem.common.errors import counted, listing
from bayessem.show.document import Bullets, Document, Grid, Paragraph
from bayessem.show.frames import figures

MOST_CAUSES = 3
FEW_REPLICATIONS = 100


def fit_counts(fits: pd.DataFrame) -> str:
    """Say how many fits converged, did not, and failed."""
    failed = int(fits["error"].notna().sum())
    unconverged = len(fits) - failed - int(fits["converged"].sum())
    troubles = []
    if unconverged:
        troubles.append(f"{unconverged:,} did not converge (kept in the figures)")
    if failed:
        troubles.append(f"{failed:,} failed (left out)")
    total = counted(len(fits), "fit")
    return f"Of {total}, {listing(troubles)}." if troubles else f"{total.capitalize()} ran, and all converged."


def _causes(fits: pd.DataFrame) -> list[str]:
    counts = fits["error"].value_counts()
    causes = [f"{counted(count, 'fit')} failed: {cause}" for cause, count in counts.head(MOST_CAUSES).items()]
    if len(counts) > MOST_CAUSES:
        causes.append("The attribute `fits` has the other causes.")
    return causes


def _share(row: pd.Series, measure: str) -> str:
    value, error = row[measure], row[f"{measure}_se"]
    return "" if math.isnan(value) else f"{value:.2f}" + ("" if math.isnan(error) else f" ({error:.2f})")


def describe_study(
    summary: pd.DataFrame, fits: pd.DataFrame, ci_prob: float | None, notes: Sequence[str], seed: int
) -> Document:
    counts = [column for column in ("not_converged", "failed") if summary[column].any()]
    rows: list[Sequence[str] | str] = []
    for name, by_size in summary.groupby("name", sort=False):
        for place, ((_, n), row) in enumerate(by_size.iterrows()):
            true, bias, error, rmse, width = figures(
                row[["true", "bias", "bias_se", "rmse", "width"]].tolist(), by_size["width"].min() / 4
            )
            first = [str(name), true] if place == 0 else ["", ""]
            shares = [_share(row, measure) for measure in ("coverage", "power", "weak")]
            sizes = [f"{bias} ({error})" if error else bias, rmse, width]
            rows.append([*first, f"{n:,}", *sizes, *shares, *(f"{row[column]:,.0f}" for column in counts)])
    header = ["", "true", "n", "bias", "RMSE", "width", "coverage", "power", "weak"]
    header += [column.replace("_", " ") for column in counts]
    method = (
        "Power is the share of " + (f"{100 * ci_prob:g}% " if ci_prob else "") + "intervals that exclude zero. "
        f"Monte Carlo errors are in parentheses. Seed: {seed}."
    )
    unidentified = []
    for status, cause in (("unidentified", "Not identified"), ("ambiguous", "A second solution fits as well")):
        names = summary.index[summary[status] > 0].unique("name")
        if len(names):
            unidentified.append(f"{cause}, so the prior decides these figures: {listing(names)}.")
    return [
        Paragraph(fit_counts(fits), strong=True),
        Bullets([*_causes(fits), *unidentified, *notes, method]),
        Grid(header, "<" + ">" * (len(header) - 1), rows),
    ]


def describe_calibration(summary: pd.DataFrame, fits: pd.DataFrame, alpha: float, redrawn: int, seed: int) -> Document:
    off = summary.index[summary["p_adjusted"] < alpha]
    verdict = (
        f"Not calibrated: the ranks of {listing(off)} are not uniform."
        if len(off)
        else f"No sign of miscalibration: the ranks of all {len(summary)} quantities may be uniform."
    )
    notes = [fit_counts(fits), *_causes(fits)]
    if redrawn:
        notes.append(f"Drew again for {counted(redrawn, 'data set')} that a model refuses, which biases no rank.")
    if fits["error"].isna().sum() < FEW_REPLICATIONS:
        notes.append("So few replications can show only a gross fault.")
    notes.append(f"The level is {alpha:.0%} over all quantities, so a right sampler, too, can fail. Seed: {seed}.")
    rows = [
        [str(name), f"{rank:.3f}", f"{coverage:.3f}", f"{p:.2g}", f"{adjusted:.2g}"]
        for name, rank, coverage, p, adjusted in summary.itertuples()
    ]
    header = ["", "mean rank", "95% coverage", "p", "adjusted p"]
    return [Paragraph(verdict, strong=True), Bullets(notes), Grid(header, "<>>>>", rows)]
