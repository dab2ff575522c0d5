"""Why the common model does worse at a site: other patients, or another relation to the label.

After Cai, Namkoong and Yadlowsky (2023). The other sites' rows are reweighted until their
predictions have the site's mean and variance. What their loss gains by that is the case mix.
"""

import math

import numpy as np

from fedskew_common.queries.residuals import Misses
from fedskew_common.stats.arrays import Floats
from fedskew_server.jobs.explain.common_model import Checked
from fedskew_server.jobs.explain.findings.questions import FALSE_DISCOVERIES
from fedskew_server.jobs.explain.result import Cost
from fedskew_server.jobs.explain.words import amount

_LEAST_GAP = 0.05
# The variance of the weights beyond which a few of the others' rows would speak for the site.
_MOST_VARIANCE = 4


def costs_of(checked: Checked) -> list[Cost]:
    # Only outcomes that every site has can be added up and compared.
    sites = [s for s, own in checked.misses.items() if any(m and m.loss for m in own)]
    shared = [
        o for o in checked.outcomes if all((m := checked.misses[s][o]) and m.loss for s in sites)
    ]
    if len(sites) < 2 or not shared:
        return []
    table = np.array([[_row(checked.of_outcome(o)[site]) for o in shared] for site in sites])
    rows = np.array([checked.label.at[site].present for site in sites])
    # The z of the Bonferroni limit, from the normal tail's bound.
    limit = math.sqrt(2 * math.log(len(sites) / FALSE_DISCOVERIES / 6))
    costs = []
    for at, site in enumerate(sites):
        weights = np.where(np.arange(len(sites)) == at, 0, rows) / (rows.sum() - rows[at])
        own, others = table[at], np.tensordot(weights, table, 1)
        here, elsewhere = own[:, 0].sum(), others[:, 0].sum()
        errors = table[:, :, 1].sum(axis=1)
        error = math.hypot(errors[at], *(weights * errors))
        if here - elsewhere > max(limit * error, _LEAST_GAP * elsewhere):
            case_mix = _case_mix(checked, own, others)
            costs.append(_cost(checked, site, here, elsewhere, case_mix))
    return sorted(costs, key=lambda cost: -abs(cost.here - cost.elsewhere))


def _row(misses: Misses) -> list[float]:
    return [
        *(misses.loss or (0, 0)),
        *misses.weighted_losses,
        *misses.powers,
        misses.foreseen_loss or 0,
    ]


def _case_mix(checked: Checked, own: Floats, others: Floats) -> float | None:
    if checked.family == "events":  # A C-index is no mean over rows, so it cannot be reweighted.
        return float(own[0, -1] - others[0, -1])
    total = 0.0
    for here, (loss, _, by_first, by_second, *powers, _) in zip(own, others, strict=True):
        moments = [1, *powers]
        gram = np.array([moments[start : start + 3] for start in range(3)])
        wanted = np.array([1, *here[4:6]])
        weights = np.linalg.lstsq(gram, wanted, rcond=None)[0]
        if weights @ wanted - 1 > _MOST_VARIANCE:
            return None
        total += weights @ [loss, by_first, by_second] - loss
    return total


def _cost(
    checked: Checked, site: str, here: float, elsewhere: float, case_mix: float | None
) -> Cost:
    share = None if case_mix is None else case_mix / (here - elsewhere)
    if checked.family == "events":
        score, here, elsewhere = "C-index", 1 - here, 1 - elsewhere
    else:
        score = "Brier score" if checked.family == "classes" else "mean squared error"
        here, elsewhere = (loss * checked.model.label.scale**2 for loss in (here, elsewhere))
    relation = f"another relation to {checked.label.name}, its overall level included"
    if share is None:
        split = "Its patients are too unlike the others' to tell why."
    elif share < 0.05:
        split = f"Other patients do not explain that: it comes from {relation}."
    elif share > 0.95:
        split = "Other patients explain all of that."
    else:
        split = (
            f"About {share:.0%} of the gap comes from other patients, and {1 - share:.0%} from"
            f" {relation}."
        )
    gap = here - elsewhere
    return Cost(
        client=site,
        score=score,
        here=here,
        elsewhere=elsewhere,
        case_mix=None if share is None else share * gap,
        relation=None if share is None else (1 - share) * gap,
        text=f"One regression for all sites does worse at {site}: its {score} is {amount(here)},"
        f" against {amount(elsewhere)} at the other sites. {split}",
    )
