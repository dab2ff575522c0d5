"""The settings of a recommendation."""

from typing import Literal

from fedskew_server.jobs.train.spec import RoundsSpec


class RecommendSpec(RoundsSpec):
    title = "Recommendation"
    purpose = "Race the strategies that suit the measured skew, and say which to train with."
    main = ("rounds", "epochs", "score", "budget", "per_site", "model")

    kind: Literal["recommend"] = "recommend"
