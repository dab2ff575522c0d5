"""A toy kind of job, in one file: the share of numbers that are missing, over all sites.

FEDSKEW_JOBS=census=census:KIND
"""

from typing import Literal

from gaps import CountGaps
from pydantic import Field

from fedskew_server.federation.calls import Call, floats
from fedskew_server.federation.enrolment import enrol
from fedskew_server.jobs.kind import JobKind
from fedskew_server.jobs.protocol import Outcome, enrolled
from fedskew_server.jobs.result import Result
from fedskew_server.jobs.spec import JobSpec
from fedskew_server.pages.blocks import Section, Text


class CensusSpec(JobSpec):
    title = "Census"
    purpose = "Count the missing numbers of all sites together."

    kind: Literal["census"] = "census"
    tolerance: float = Field(0.05, ge=0, le=1)
    """The share of missing numbers that is acceptable."""


class CensusResult(Result):
    share: float
    acceptable: bool


def census(federation, spec, assignment):
    roster = enrol(federation, "census")
    yield enrolled(roster)
    call = Call(CountGaps(setup=roster.setup), summed=floats(counts=(2,)))
    calls = dict.fromkeys(roster.sites, call)
    cells, missing = federation.insist(lambda: federation.sum(calls)).total()["counts"]
    share, fields = missing / cells, roster.result_fields(assignment.job, federation)
    return Outcome(
        CensusResult(**fields, settings=spec, share=share, acceptable=share <= spec.tolerance)
    )


def sections(result):
    return [Section("Census", [Text(f"{result.share:.1%} of the numbers are missing.", "lead")])]


KIND = JobKind(CensusSpec, CensusResult, census, sections)
