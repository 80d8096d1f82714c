"""The type of the arrays that every layer passes on."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
