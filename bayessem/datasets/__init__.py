"""Two classic data sets, as the R package lavaan (Rosseel 2012; GPL >= 2) distributes them."""

from importlib.resources import files

import pandas as pd

__all__ = ["democracy", "holzinger"]


def _read(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(name).open("rb") as file:
        return pd.read_csv(file)


def holzinger() -> pd.DataFrame:
    """Return nine mental ability tests of 301 pupils in two schools, from Holzinger and Swineford (1939).

    `x1` to `x3` are visual tests, `x4` to `x6` textual ones, and `x7` to `x9` tests of speed.
    """
    return _read("holzinger.csv")


def democracy() -> pd.DataFrame:
    """Return industrialization and political democracy in 75 countries, from Bollen (1989).

    `x1` to `x3` measure industrialization in 1960, `y1` to `y4` democracy in 1960, and `y5` to `y8` democracy in 1965.
    """
    return _read("democracy.csv")
