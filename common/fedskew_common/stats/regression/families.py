"""The families by name. A target lists those that suit it."""

from fedskew_common.stats.regression.cox import Cox
from fedskew_common.stats.regression.family import Family
from fedskew_common.stats.regression.glm import Linear, Logistic, Poisson

FAMILIES: dict[str, Family] = {f.name: f for f in (Linear(), Logistic(), Poisson(), Cox())}
