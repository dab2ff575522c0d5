"""What a study settles before its first step: its sites, their task, and how to validate."""

from typing import Any

from fedskew_common.base.errors import JobError
from fedskew_common.base.schema import Schema
from fedskew_common.base.text import in_words
from fedskew_common.masking.protocol import LEAST_SITES
from fedskew_server.federation.calls import may_pass
from fedskew_server.federation.enrolment import enrol
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.jobs.study.spec import StudySpec
from fedskew_server.jobs.validation.spec import FOLDS

# A site's policy knows the study's steps as these kinds of job.
_PARTS = ("train", "fit", "explain", "measure")


class Outline(Schema):
    roster: Roster
    """Of the sites that allow one of the parts."""
    sites: list[str]
    """Those that every step asks."""
    strict: list[str]
    """Those whose policy forbids masked sums over differing sites."""
    folds: int
    unvalidated: str | None
    """Why the models cannot be validated, if they cannot."""

    @property
    def validation(self) -> dict[str, Any]:
        """As settings of a candidate's job."""
        return {} if self.unvalidated else {"validate": "sites", "folds": self.folds}


def outline_of(federation: Federation, spec: StudySpec) -> Outline:
    roster, sites = _enrolled(federation)
    count, strict, unvalidated = len(roster.sites), [], None
    # Each fold costs a whole job, and one without a fifth of many sites is much like the whole.
    folds = spec.folds or (FOLDS if count <= 2 * FOLDS else FOLDS // 2)
    if spec.secure:
        if count < LEAST_SITES:
            raise JobError(
                f"A masked sum needs {LEAST_SITES} sites, and this study has {count}. Add a site,"
                " or leave --secure out."
            )
        abilities = federation.abilities(roster.sites)
        strict = [n for n, able in abilities.items() if able.secure and not able.secure.regroup]
        if strict:
            sites = list(roster.sites)
            unvalidated = (
                "It makes each sum with and without some sites, which the policy of"
                f" {in_words(strict)} forbids. To allow it, add regroup = true under [secure]."
            )
        elif count == LEAST_SITES:
            unvalidated = f"A masked sum needs {LEAST_SITES} sites, so none can be left out."
        # A sum without a whole group shows the server no single site's part.
        if (groups := count // LEAST_SITES) > 1:
            folds = min(folds, groups)
    return Outline(roster=roster, sites=sites, strict=strict, folds=folds, unvalidated=unvalidated)


def _enrolled(federation: Federation) -> tuple[Roster, list[str]]:
    errors = []
    for part in _PARTS:
        view = federation.afresh(sites := federation.gather(2))
        try:
            return enrol(view, part, 2), sites
        except JobError as error:
            if may_pass(error):
                raise
            errors.append(error)
    raise errors[0]
