"""The two sums from which trees are boosted. Each reply is its array record "sums"."""

from pydantic import Field

from fedskew_common.base.schema import Count
from fedskew_common.queries.base import JobQuery, Reply
from fedskew_common.stats.trees.cuts import PASSES
from fedskew_common.task.disclosures import HISTOGRAMS, SMALL_CELLS

MAX_REPLY_BYTES = 2**27


class _ForTrees(JobQuery):
    """No cell is withheld, so a site must waive its `min_cell` by name.

    Withholding would hide nothing: a node's cell is its parent's less its sibling's. Nor would
    leaving the counts out, as the sum of the curvatures is the count in the first tree.
    """

    jobs = ("train",)
    discloses = (HISTOGRAMS, SMALL_CELLS)

    holdout: bool
    """Leave the validation rows out."""
    min_leaf: Count
    """The least rows, over all sites, that the server says it will put in a bin or a leaf."""


class Counted(Reply):
    """Like the next, it says for the audit log what the arrays were of."""

    ranges: int = Field(ge=0)


class CountRanges(_ForTrees):
    """One pass of `stats.trees.cuts`, over the ranges with the `column` and `start` in "ranges".

    Returns `counts`, ranges x parts.
    """

    message_type = "query.ranges"
    reply = Counted

    step: int = Field(ge=0, lt=PASSES)


class Summed(Reply):
    trees: int = Field(ge=0)
    nodes: int = Field(ge=0)


class SumHistograms(_ForTrees):
    """Of the leaves `nodes` of "model", in "bins". Only its first `grown` trees are finished.

    Returns `histograms`, nodes x bins x 3; and `validation`, the number of validation rows and the
    sum of their losses under the finished trees.
    """

    message_type = "query.histograms"
    reply = Summed

    grown: int = Field(ge=0)
    nodes: list[int] = Field(min_length=1)
