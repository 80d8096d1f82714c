"""Loadings as tables of items by factors."""

from collections.abc import Iterator

import pandas as pd

from bayessem.posterior.quantities import Interval
from bayessem.show.document import Element, Grid, Paragraph


def by_item_and_factor(long: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """Items and factors keep the model's order."""
    wide = long.assign(value=values).pivot(index="item", columns="factor", values="value")
    return wide.reindex(index=long["item"].unique(), columns=long["factor"].unique())


def excludes_zero(long: pd.DataFrame) -> pd.Series:
    return (long["lower"] > 0) | (long["upper"] < 0)


def loading_grids(long: pd.DataFrame) -> Iterator[Grid]:
    for title, rows in long.groupby("block", sort=False):
        texts = rows["mean"].map("{:z.2f}".format) + excludes_zero(rows).map({True: "*", False: " "})
        wide = by_item_and_factor(rows, texts).fillna("")
        yield Grid([str(title), *wide], "<" + ">" * wide.shape[1], wide.reset_index().to_numpy().tolist())


def loadings_caption(interval: Interval, standardized: bool) -> str:
    kind = "Standardized loadings" if standardized else "Loadings"
    return f"{kind}: posterior means, with * where the {interval} interval excludes 0."


def describe_loadings(long: pd.DataFrame, interval: Interval, standardized: bool) -> list[Element]:
    return [Paragraph(loadings_caption(interval, standardized)), *loading_grids(long)]
