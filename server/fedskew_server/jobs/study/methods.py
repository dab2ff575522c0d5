"""What a study rests on, as blocks: its rows, what left the sites, and its methods."""

from fedskew_common.base.text import NOTHING, in_words
from fedskew_server.jobs.command import command_for
from fedskew_server.jobs.fit.result import FitResult
from fedskew_server.jobs.study.choice import margin_in_words
from fedskew_server.jobs.study.result import StudyResult, Tried
from fedskew_server.jobs.train.blocks import strategy_label
from fedskew_server.pages.blocks import Block, Section, Table, Text


def rows_section(result: StudyResult) -> Section:
    chosen, behind = result.choice, result.models.get("model", [])
    asked = chosen.validation.by_client if chosen and chosen.validation else {}
    scored = {name: s for name, s in asked.items() if result.score_kinds[0].of(s) is not None}
    unlabelled = result.explain.unlabelled if result.explain else {}
    fits_all = bool(chosen and isinstance(chosen.result, FitResult))
    counts = {}
    for name, site in result.clients.items():
        rows = site.train_rows + site.test_rows
        used = (rows if fits_all else site.train_rows) * (name in behind)
        counts[name] = [rows, used, rows - used, scored[name].rows if name in scored else 0]
    lacking = {name: unlabelled.get(name, NOTHING) for name in counts}
    known = [count for count in lacking.values() if isinstance(count, int)]
    table = [
        [name, "a few" if lacking[name] is None else lacking[name], *own]
        for name, own in counts.items()
    ]
    totals = map(sum, zip(*counts.values(), strict=True))
    table.append(["All sites", sum(known) if len(known) == len(counts) else NOTHING, *totals])
    header = ["Site", "No outcome", "In the study", "In the model", "Not in it", "Validated on"]
    notes = ["A site leaves out its rows that have no outcome. Rows with other blanks stay in."]
    if NOTHING in lacking.values():
        notes.append("A dash means that the site did not say how many those are.")
    if chosen and not fits_all:
        notes.append("Each site keeps its test rows out of the model.")
    if chosen and (absent := [name for name in counts if name not in behind]):
        notes.append(f"The model has no row of {in_words(absent)}.")
    blocks: list[Block] = [Table("Rows by site", header, table), Text(" ".join(notes), "note")]
    return Section("Rows in and left out", blocks, detail=True)


def disclosed_section(result: StudyResult) -> Section:
    def sites(names: list[str]) -> str:
        others = [name for name in result.clients if name not in names]
        if len(others) < len(names):
            return "all" + (f" but {', '.join(others)}" if others else "")
        return ", ".join(names)

    rows = [[name, found.what, sites(found.clients)] for name, found in result.disclosed.items()]
    text = (
        "No site sent a row. These are the kinds of answer that the server received, by their names"
        " in a site's policy. A site may have withheld parts of them, and its audit log has every"
        " reply."
    )
    if result.settings.secure:
        text += " What adds up left under a mask."
    table = Table("What left each site", ["Disclosure", "What it can hold", "Sites"], rows)
    return Section("What left each site", [Text(text), table], detail=True)


def methods_section(result: StudyResult) -> Section:
    spec, chosen = result.settings, result.choice
    said = [
        f"The analysis was federated, with fedskew {result.versions.get('fedskew', '')}: the rows"
        f" stayed at the {len(result.clients):,} sites."
    ]
    if spec.secure:
        said.append("Sums over the sites were masked (Bonawitz et al., 2017).")
    elif result.explain:
        said.append(
            "Each column was compared between the sites, with false discoveries controlled over"
            " all sites and columns."
        )
    if result.measure:
        said.append(f"Skew was measured by model traveling: {result.measure.citation}.")
    if result.candidates:
        described = [_recipe(one, result) for one in result.candidates]
        said.append(
            f"The candidate{'s were' if described[1:] else ' was'}: {'; '.join(described)}."
        )
    if chosen and (validation := chosen.validation):
        grouped = any(fold[1:] for fold in validation.folds)
        without = f"each of {len(validation.folds)} groups of sites" if grouped else "each site"
        said.append(
            f"{'Each' if result.candidates[1:] else 'It'} was made anew without {without}, and"
            " scored on all rows there (internal-external validation; Steyerberg and Harrell,"
            " 2016). The sites' scores were pooled by random effects, with a 95% prediction"
            " interval for a new site."
        )
    if result.compared_at and result.candidates[1:]:
        said.append(
            f"The simplest candidate was chosen whose {result.compared_by.title} trailed the best"
            f" by under {margin_in_words(result.compared_by)}, or by a paired difference whose 95%"
            " interval, by the jackknife over sites, reached 0."
        )
    if chosen:
        rows = "all rows" if isinstance(chosen.result, FitResult) else "the training rows"
        said.append(
            f"The final model was fitted on {rows} of {len(result.models['model']):,} sites."
        )
    if result.worth:
        said.append(
            "Each site compared it with a model of the same kind from its own training rows, on its"
            " test rows, with an interval by the jackknife over those rows."
        )
    command = command_for(spec, result.where, result.out)
    blocks: list[Block] = [Text(" ".join(said)), Text("This repeats it:"), Text(command, "code")]
    return Section("Methods", blocks, detail=True)


def _recipe(tried: Tried, result: StudyResult) -> str:
    made = tried.result
    if isinstance(made, FitResult):
        ridge = f"a ridge of {made.ridge:g}" if made.ridge else "no penalty"
        blanks = ", and a term for each column's blanks" * bool(made.blank)
        return f"{tried.title} by Newton's method on summed derivatives, with {ridge}{blanks}"
    spec = made.settings
    if made.trees:
        return (
            f"{tried.title} on summed histograms ({made.trees.trees:,} trees of depth"
            f" {made.params['depth']} at rate {spec.lr:g}, stopped early)"
        )
    raced = ", which a race on validation rows of all sites picked" * bool(result.recommend)
    epochs = f"{spec.epochs} epoch{'s' * (spec.epochs > 1)}"
    return (
        f"{tried.title} ({made.model}, {spec.rounds} rounds of {epochs}) under"
        f" {strategy_label(made.strategy, made.params)} at rate {spec.lr:g}{raced}"
    )
