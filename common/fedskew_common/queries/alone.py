"""A federated model beside the one that a site would have alone, on the site's test rows."""

from typing import Annotated

from pydantic import Field

from fedskew_common.base.schema import Count, Word
from fedskew_common.queries.base import Reply
from fedskew_common.queries.scoring import AboutModel
from fedskew_common.stats.trees.growing import MAX_ROUNDS, TreeParams
from fedskew_common.task.disclosures import Disclosure

OWN_MODEL = Disclosure(
    "own_model",
    "One score on the test rows, for the federation's model and for a model that the site fits on"
    " its training rows alone, and how uncertain their difference is. The site's own model stays"
    " at the site",
)

_Size = Annotated[float, Field(ge=-1e100, le=1e100)]


class Compared(Reply):
    """It holds just `rows` where those are too few, or have too few of an outcome."""

    rows: Count
    federated: _Size | None = None
    alone: _Size | None = None
    reach: Annotated[_Size, Field(ge=0)] | None = None
    """Half the width of the 95% interval of their difference."""


class OwnTrees(TreeParams):
    rounds: int = Field(ge=1, le=MAX_ROUNDS)
    rate: float = Field(gt=0, le=1)


class CompareAlone(AboutModel):
    """The site's own model is the one that it has `kept`, or else `trees`, or else a regression."""

    message_type = "query.alone"
    reply = Compared
    discloses = (OWN_MODEL,)
    jobs = ("train", "fit")
    told = "how the model scores there beside one of the site's own"

    score: Word
    trees: OwnTrees | None = None
