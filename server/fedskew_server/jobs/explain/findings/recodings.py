"""Categories or classes that a site has swapped, or numbers from another start.

A swap turns over every contrast between the two values: in their shares, in their effect on the
label, and in the risk that their rows have from the other columns. Other patients can turn the
first alone, so shares never suffice.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from fedskew_common.queries.residuals import Estimate, Misses
from fedskew_server.jobs.explain.common_model import Checked
from fedskew_server.jobs.explain.findings.faults import Faults
from fedskew_server.jobs.explain.findings.questions import contrast, two_shares
from fedskew_server.jobs.explain.spread import Column, Spread
from fedskew_server.jobs.explain.words import percent

Contrasts = dict[str, Estimate]
"""By site."""

# Logs of likelihood ratios: over all the evidence, and in the relation to the label alone.
_CONVINCING = 9
_SUPPORTED = math.log(10)
_FITS = 1e-3
_MOST_LEVELS = 6
# The common model has bent toward a swapped site's rows, so its contrasts there come out smaller.
_BENT = 0.2


@dataclass(frozen=True)
class _Swap:
    site: str
    pair: tuple[float, float]
    shares: float
    relation: float
    """By how much the swap raises the log likelihood of each."""
    p_value: float

    @property
    def evidence(self) -> float:
        return self.shares + self.relation


def find_swaps(checked: Checked, faults: Faults) -> None:
    levels = checked.model.label.levels
    classes = sorted(checked.label.levels[:2]) if len(levels) == 1 else levels
    _find(checked, checked.label, classes, [lambda misses: misses.label_risks], faults)
    wrong_labels = faults.sites(checked.label)  # They turn over every column's effect.
    for column, term, start in checked.terms:
        own = slice(start, start + term.width)
        readers: list[Callable[[Misses], list[Estimate | None]]] = [
            lambda misses, own=own: misses.effects[own],  # type: ignore[misc]
            lambda misses, own=own: misses.risks[own],  # type: ignore[misc]
        ]
        _find(checked, column.apart_from(wrong_labels), term.levels[:_MOST_LEVELS], readers, faults)


def _find(
    checked: Checked,
    column: Column,
    levels: list[float],
    readers: list[Callable[[Misses], list[Estimate | None]]],
    faults: Faults,
) -> None:
    evidence = {
        (levels[a], levels[b]): [
            _share_contrasts(column, levels[a], levels[b]),
            *(_clearest(checked, column, read, a, b) for read in readers),
        ]
        for a, b in combinations(range(len(levels)), 2)
    }
    sites = set(column.held)
    while swaps := [s for pair, of in evidence.items() for s in _swaps(pair, of, sites)]:
        sure = [s for s in swaps if s.relation >= _SUPPORTED and s.shares > -_SUPPORTED]
        if not sure:
            # Where many sites are so, or one has a single value, it is a property of the site.
            few = len({swap.site for swap in swaps}) <= max(len(column.held) / 10, 2)
            for swap in swaps:
                if few and swap.relation > -_SUPPORTED and column.at[swap.site].sd:
                    faults.hint(column, swap.site, _doubt(column, swap))
            return
        # Of two sites, each is the other swapped. The smaller is the one to ask first.
        best = max(sure, key=lambda s: (round(s.evidence, 6), -column.at[s.site].present))
        sites.remove(best.site)
        _add(
            column,
            best,
            Spread.pooled([column.at[site] for site in sorted(sites)]),
            faults,
            len(sites),
        )


def _share_contrasts(column: Column, a: float, b: float) -> Contrasts:
    rows = {
        s: (x.named.get(a, 0) + 0.5, x.named.get(b, 0) + 0.5, x.inflation)
        for s, x in column.held.items()
    }
    return {s: (math.log(m / n), math.sqrt(k / m + k / n)) for s, (m, n, k) in rows.items()}


def _clearest(
    checked: Checked,
    column: Column,
    read: Callable[[Misses], list[Estimate | None]],
    a: int,
    b: int,
) -> Contrasts:
    """Of the outcome for which the two values differ most."""
    each = [
        {
            site: found
            for site, misses in checked.of_outcome(outcome).items()
            if site in column.held and (found := contrast(read(misses)[a], read(misses)[b]))
        }
        for outcome in checked.outcomes
    ]
    return max(each, key=lambda found: sum(abs(value) / error for value, error in found.values()))


def _swaps(
    pair: tuple[float, float], evidence: list[Contrasts], sites: set[str]
) -> Iterator[_Swap]:
    """Those that bring a site in line with the others."""
    for site in sorted(sites):
        if not any(_turned(contrasts, site) for contrasts in evidence):
            continue
        shares = _misfits(evidence[0], site, sites)
        relations = [_misfits(contrasts, site, sites, _BENT) for contrasts in evidence[1:]]
        if shares is None:
            continue
        found = [shares, *filter(None, relations)]
        before, after = np.sum(found, axis=0)
        if (before - after) / 2 >= _CONVINCING and chdtrc(len(found), after) > _FITS:
            gain = (shares[0] - shares[1]) / 2
            yield _Swap(site, pair, gain, (before - after) / 2 - gain, chdtrc(len(found), before))


def _turned(contrasts: Contrasts, site: str) -> bool:
    """A quick sieve: clearly on one side of zero, with some other site on the other."""
    value, error = contrasts.get(site, (0, 1))
    return abs(value) > error and any(value * other < 0 for other, _ in contrasts.values())


def _misfits(
    contrasts: Contrasts, site: str, sites: set[str], leeway: float = 0
) -> tuple[float, float] | None:
    """The squared z of the site's contrast from the others', as it is and turned over."""
    others = [found for other, found in contrasts.items() if other != site and other in sites]
    if site not in contrasts or not others:
        return None
    values, errors = np.array(others).T
    # Sites on the smaller side of zero may be swapped as well, so they do not count.
    side = np.sign(np.median(values))
    kept = values * side > -3 * errors
    values, errors = (values[kept], errors[kept]) if kept.any() else (values, errors)
    variety = max(float(np.var(values, ddof=1) - np.mean(errors**2)), 0) if len(values) > 1 else 0
    weights = 1 / (errors**2 + variety)
    usual, (value, error) = np.average(values, weights=weights), contrasts[site]
    variance = error**2 + variety + 1 / weights.sum() + (leeway * usual) ** 2
    return (value - usual) ** 2 / variance, (value + usual) ** 2 / variance


def _add(column: Column, swap: _Swap, others: Spread, faults: Faults, other_sites: int) -> None:
    spread, (a, b) = column.at[swap.site], map(column.written, swap.pair)
    here, elsewhere = (s.named.get(swap.pair[0], 0) / s.present for s in (spread, others))
    related = "the columns" if column.variable.role == "label" else "the label"
    text = (
        f"{column.name} at {swap.site} probably has {a} and {b} swapped. It is {a} in"
        f" {percent(here, exact=not spread.doubt)} of its values, against"
        f" {percent(elsewhere, exact=not others.doubt)} elsewhere, and its relation to"
        f" {related} is reversed. Ask the site how it codes them, and swap them back."
    )
    text += " With two sites, the other may be the one to change." * (other_sites == 1)
    touched = sum(spread.named.get(level, 0) for level in swap.pair) / spread.rows
    faults.add("recoded", column, swap.site, text, touched, swap.p_value, swap=(a, b))


def _doubt(column: Column, swap: _Swap) -> str:
    a, b = map(column.written, swap.pair)
    return (
        f"Swapping {a} and {b} at {swap.site} would bring its shares in line, but the relation to"
        " the label is too weak to tell whether they are swapped. Ask the site how it codes them."
    )


def find_renumbering(column: Column, faults: Faults) -> None:
    """Such as 1 and 2 where the others have 0 and 1, in the same shares."""
    scales = {site: tuple(sorted(s.named)) for site, s in column.held.items() if not len(s.runs)}
    if not column.levels or len(set(scales.values())) < 2:
        return
    by_rows = sorted(scales, key=lambda site: -column.at[site].present)
    usual = Counter(scales[site] for site in by_rows).most_common(1)[0][0]
    reference = Spread.pooled([column.at[site] for site in scales if scales[site] == usual])
    for site, scale in scales.items():
        if len(scale) < 2 or not any(scale == tuple(v + step for v in usual) for step in (1, -1)):
            continue
        spread = column.at[site]
        maps = [(1.0, usual[0] - scale[0]), *[(-1.0, usual[0] + scale[-1])] * (len(scale) == 2)]
        fitting = [
            (k, c)
            for k, c in maps
            if _worst_share(spread, reference, {v: k * v + c for v in scale}) > _FITS
        ]
        p_value = _worst_share(spread, reference, {value: value for value in (*scale, *usual)})
        ours, theirs = (" to ".join(map(column.written, (s[0], s[-1]))) for s in (scale, usual))
        said = f"{column.name} at {site} runs from {ours}, and elsewhere from {theirs}"
        if len(fitting) == 1 and p_value < _FITS**2:
            (factor, offset), first = fitting[0], column.written(scale[0])
            text = (
                f"{said}. It is probably numbered otherwise: by the shares, its {first} is the"
                f" others' {column.written(factor * scale[0] + offset)}. Ask the site what each"
                " number means."
            )
            size = spread.present / spread.rows
            faults.add("recoded", column, site, text, size, p_value, factor=factor, offset=offset)
        else:
            faults.hint(column, site, f"{said}, so ask the site what each number means.")


def _worst_share(spread: Spread, reference: Spread, read_as: Mapping[float, float]) -> float:
    return min(
        two_shares(
            spread.named.get(own, 0),
            spread.present,
            reference.named.get(usual, 0),
            reference.present,
            spread.inflation,
        )
        for own, usual in read_as.items()
    )
