"""The standard error of any figure, from how it moves as each part of its rows is left out."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from fedskew_common.stats.intervals import LEVEL


def reach_of(without_each: Sequence[float], freedom: int) -> float:
    """Half the width of the 95% interval, by the jackknife (Tukey, 1958)."""
    error = math.sqrt((len(without_each) - 1) * float(np.var(without_each)))
    return error * float(scipy.special.stdtrit(freedom, (1 + LEVEL) / 2))
