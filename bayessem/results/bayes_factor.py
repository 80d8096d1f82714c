"""What `Fit.bayes_factor()` returns."""

import numpy as np

from bayessem.posterior.savage_dickey import DensityRatio
from bayessem.show.document import Document, Paragraph, Shown


class BayesFactor(Shown):
    """The evidence for a free parameter against one value of it. `float()` gives `bf10`.

    Attributes
    ----------
    bf10, bf01
        How much likelier the data are with the parameter free than at the value, and the reverse.
    error
        The Monte Carlo error of their logarithm, so 0.05 is about 5%.
    is_extrapolated
        Whether the value lies beyond nearly all draws. The figure then gives only the order of magnitude.

    Examples
    --------
    >>> fit = bs.fit("x7 ~ b*x2", bs.datasets.holzinger(), priors={"b": "normal(0, 0.5)"}, seed=1)
    >>> round(fit.bayes_factor("b").bf01)
    4
    """

    def __init__(self, name: str, value: float, prior: str, ratio: DensityRatio) -> None:
        self._name, self._value, self._prior = name, value, prior
        self.bf10, self.bf01 = map(float, np.exp(np.clip([ratio.log_ratio, -ratio.log_ratio], -700, 700)))
        self.error, self.is_extrapolated = ratio.error, ratio.is_extrapolated

    def __float__(self) -> float:
        return self.bf10

    def _document(self) -> Document:
        free, fixed = f"with {self._name} free", f"with {self._name} = {self._value:g}"
        if self.bf10 > 1:
            text = f"BF10 = {self.bf10:.3g}: the data are that much likelier {free} than {fixed}."
        else:
            text = f"BF01 = {self.bf01:.3g}: the data are that much likelier {fixed} than {free}."
        accuracy = (
            "The value lies beyond nearly all draws, so read this only as an order of magnitude."
            if self.is_extrapolated
            else f"The Monte Carlo error is about {self.error:.0%}."
        )
        return [Paragraph(text, strong=True), Paragraph(f"It holds for the prior {self._prior}. {accuracy}")]
