"""A study's two comparisons as blocks: between the candidates, and with each site alone."""

from fedskew_common.base.text import NOTHING, in_words
from fedskew_common.task.scores import Score
from fedskew_server.jobs.scoring.result import Interval
from fedskew_server.jobs.study.choice import margin_in_words
from fedskew_server.jobs.study.result import StudyResult, Tried, Worth
from fedskew_server.jobs.study.sentences import faults_in
from fedskew_server.jobs.train.result import TrainResult
from fedskew_server.pages.blocks import Block, Section, Table, Text
from fedskew_server.pages.charts import forest_plot

_FLATTERED = (
    "The sites that scored the model also had a part in choosing the {}, so its score is a little"
    " flattered by the choosing. Only a site from outside this study can give an unbiased one."
)
_VERDICTS = {
    "better": "federated is better",
    "worse": "alone is better",
    "undecided": "cannot tell",
}
_MANY_SITES = 15
_ENDS = ("95% from", "95% to")


def candidate_section(result: StudyResult) -> Section:
    title = "Which model"
    if not result.compared_at:
        return Section(title)
    score = result.compared_by
    rows = [
        [
            _described(one),
            score.show(one.score),
            _shown(score, one.behind) if one.behind else "the best",
            "chosen" if one.name == result.chosen else _fate(one),
        ]
        for one in result.candidates
    ]
    if result.baseline is not None:
        rows.append(["A model that knows nothing", score.show(result.baseline), NOTHING, NOTHING])
    header = ["Candidate", score.heading, "Behind the best (95% interval)", "Verdict"]
    sites = f"{len(result.compared_at):,} left-out sites"
    how = f"{'Higher' if score.sign > 0 else 'Lower'} is better. Each score is the mean by rows"
    if others := [name for name in result.clients if name not in result.compared_at]:
        how += f" over {sites}, as not every candidate has one at {in_words(others)}."
    else:
        how += f" over all {sites}."
    exact: list[list[object]] = [[*header[:2], "Behind the best", *_ENDS, "Verdict"]]
    exact += [
        [row[0], one.score, *_ends_if_any(one.behind), row[-1]]
        for row, one in zip(rows, result.candidates, strict=False)
    ]
    exact += [[row[0], result.baseline, *[None] * 4] for row in rows[len(result.candidates) :]]
    table = Table("The candidates, simplest first", header, rows, main=True, exact=exact)
    blocks: list[Block] = [table]
    if len(result.candidates) > 1:
        how += (
            " The choice is the simplest one that is not clearly worse than the best. One is"
            f" clearly worse if it trails by {margin_in_words(score)} or more, and the whole"
            " interval is above 0."
        )
    blocks.append(Text(how, "note"))
    if result.candidates[1:] or result.recommend:
        what = "model" if result.candidates[1:] else "network's strategy"
        blocks.append(Text(_FLATTERED.format(what)))
    return Section(title, blocks)


def worth_section(result: StudyResult) -> Section:
    title = "Is it worth federating?"
    if not (worth := result.worth) or not result.choice:
        return Section(title)
    score = result.compared_by
    rows = [
        [
            name,
            site.rows,
            site.federated,
            site.alone,
            _shown(score, site.gain),
            _VERDICTS[site.verdict] if site.gain else "too few rows or outcomes",
        ]
        for name, site in worth.by_client.items()
    ]
    header = ["Site", "Test rows", "Federated", "Alone", "Gain (95% interval)", "Verdict"]
    exact = [
        [*row[:4], *_ends_if_any(site.gain), row[-1]]
        for row, site in zip(rows, worth.by_client.values(), strict=True)
    ]
    table = Table(
        f"{score.heading} of the federated model and of each site's own",
        header,
        rows,
        exact=[[*header[:4], "Gain", *_ENDS, "Verdict"], *exact],
    )
    blocks: list[Block] = [Text(_worth_in_words(worth, score), "lead"), table]
    if faults_in(result):
        caveat = "A fault at one site can harm the federated model at all of them."
        blocks.insert(1, Text(f"{caveat} Mend the likely faults before you go by this."))
    if worth.gain:
        gains = {name: _ends(site.gain) for name, site in worth.by_client.items() if site.gain}
        what, overall = f"Gain in {score.title}", {"Mean by rows": _ends(worth.gain)}
        blocks.append(
            forest_plot(
                f"{what} from federating", "Site", what, gains, no_effect=0, overall=overall
            )
        )
    how = (
        f"Each site fitted {result.choice.title} on its own training rows. That and the federated"
        " model, made from the training rows of all sites, were scored on the same test rows. A"
        " gain above 0 favours the federated model."
    )
    if score.chance == 0.5:
        how += f" {score.heading} says how well rows are ranked, and not whether risks are right."
    elif score.chance is None:
        how += (
            " A site's own model knows that site's level of the outcome, which the federated one"
            " can learn there with `fedskew recalibrate`."
        )
    if sum(bool(site.gain) for site in worth.by_client.values()) >= _MANY_SITES:
        how += " Where there is no true gain, about one interval in twenty still misses 0."
    return Section(title, [*blocks, *(Text(note, "note") for note in (how, *worth.notes))])


def _worth_in_words(worth: Worth, score: Score) -> str:
    if not (gain := worth.gain):
        why = "has enough test rows of each outcome" if worth.by_client else "took part in this"
        return f"Cannot tell whether federating is worth it: no site {why}."
    sites = {
        verdict: [name for name, site in worth.by_client.items() if site.verdict == verdict]
        for verdict in _VERDICTS
    }
    compared = sum(bool(site.gain) for site in worth.by_client.values())
    over = f"Over the {compared:,} sites that could be compared" if compared > 1 else "At one site"
    if compared == len(worth.by_client):
        over = f"Over all {compared:,} sites"
    way = "better" if gain.low > 0 else "worse" if gain.high < 0 else "not clearly better or worse"
    said = [
        f"{over}, the federated model was on average {way} than the site's own: its gain in"
        f" {score.title} is {_shown(score, gain)}."
    ]
    if clear := [f"{way} at {in_words(sites[way])}" for way in ("better", "worse") if sites[way]]:
        said.append(f"It was clearly {', and '.join(clear)}.")
    if unsure := sites["undecided"]:
        at = f"the other {len(unsure):,} sites" if len(unsure) > 1 else unsure[0]
        said.append(
            f"The test rows cannot tell which is better at {at if clear else 'any one site'}."
        )
    return " ".join(said)


def _described(tried: Tried) -> str:
    made, title = tried.result, tried.title.removeprefix("a ")
    if isinstance(made, TrainResult) and not made.trees:
        title += f" ({made.model}, {made.strategy})"
    elif getattr(made, "ridge", 0):
        title += " with ridge"
    return title[0].upper() + title[1:]


def _fate(tried: Tried) -> str:
    return "clearly worse" if tried.clearly_worse else "less simple"


def _ends(interval: Interval) -> tuple[float, float, float]:
    return interval.estimate, interval.low, interval.high


def _ends_if_any(interval: Interval | None) -> tuple[float | None, ...]:
    return _ends(interval) if interval else (None, None, None)


def _shown(score: Score, interval: Interval | None) -> str:
    """With enough digits to show on which side of 0 the ends lie."""
    if interval is None:
        return NOTHING
    ends = _ends(interval)
    if score.percent:
        ends = (100 * ends[0], 100 * ends[1], 100 * ends[2])
    nearest = min((abs(end) for end in ends[1:] if end), default=1)
    digits = next((n for n in range(1 if score.percent else 3, 9) if round(nearest, n)), 9)
    estimate, low, high = (f"{value:z,.{digits}f}" for value in ends)
    return f"{estimate}{' points' * score.percent} ({low} to {high})"
