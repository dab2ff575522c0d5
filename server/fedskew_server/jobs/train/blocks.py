"""Training and races, while they run and when they are done."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedskew_common.results import RecommendResult, Round
from fedskew_common.specs import Params, strategy_flags
from fedskew_common.task.scores import Scores
from fedskew_server.pages.blocks import (
    COLOURS,
    MOST_LABELS,
    Block,
    Facts,
    Figure,
    Section,
    Table,
    Text,
    axis,
    by_round,
    number,
    percent,
    plain,
)

_SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "f1": "Macro F1",
    "kappa": "Kappa",
    "auroc": "AUROC",
    "loss": "Loss",
}


def strategy_label(strategy: str, params: Params) -> str:
    return " ".join([strategy, *(f"{key}={value}" for key, value in params.items())])


def training_sections(rounds: Sequence[Round], by_client: Mapping[str, Scores]) -> list[Section]:
    last = rounds[-1]
    facts = {
        "Accuracy": percent(last.accuracy),
        "Worst client": percent(last.worst_accuracy),
        "Macro F1": number(last.f1),
        "Kappa": number(last.kappa),
    }
    accuracy = {
        "Mean by test rows": [played.accuracy for played in rounds],
        "Worst client": [played.worst_accuracy for played in rounds],
    }
    curves: list[Block] = [Facts(facts), by_round("Accuracy by round", "Test accuracy", accuracy)]
    for title, key, note in (
        ("Test loss", "loss", ""),
        ("Weight divergence", "divergence", "How far apart the clients' weights end each round."),
    ):
        values = [getattr(played, key) for played in rounds]
        if any(value is not None for value in values):
            curves.append(by_round(f"{title} by round", title, {title: values}, note, shares=False))
    return [Section("Training", curves), Section("Clients", [client_scores(by_client)])]


def client_scores(by_client: Mapping[str, Scores]) -> Figure:
    names = sorted(by_client, key=lambda name: by_client[name].accuracy)
    labelled = len(names) <= MOST_LABELS
    accuracies, positions = [by_client[name].accuracy for name in names], list(range(len(names)))
    trace: dict[str, Any] = {
        "type": "bar",
        "hovertext": [f"{plain(name)}: {by_client[name].accuracy:.1%}" for name in names],
        "hoverinfo": "text",
        "marker": {"color": COLOURS[0]},
    }
    shares = axis("Test accuracy", range=[0, 1], tickformat=".0%")
    if labelled:
        trace |= {"orientation": "h", "x": accuracies, "y": positions}
        ticks = {"tickvals": positions, "ticktext": list(map(plain, names))}
        clients = axis("Client", autorange="reversed", **ticks)
        layout = {"xaxis": shares, "yaxis": clients, "height": 100 + 24 * len(names)}
    else:
        trace |= {"type": "scatter", "mode": "markers", "x": positions, "y": accuracies}
        trace["cliponaxis"] = False
        clients = axis(f"{len(names)} clients, worst first", showticklabels=False, zeroline=False)
        layout = {"xaxis": clients, "yaxis": shares}
    width = 220 + 8 * max(map(len, names)) * labelled
    keys = [key for key in _SCORES if any(getattr(s, key) is not None for s in by_client.values())]
    rows = [
        [name, by_client[name].rows, *(getattr(by_client[name], k) for k in keys)] for name in names
    ]
    header = ["Client", "Test rows", *(_SCORES[key] for key in keys)]
    return Figure(
        Table("Accuracy of each client in the last round", header, rows),
        [trace],
        layout,
        min_width=width,
    )


def race_chart(scores: Mapping[str, Sequence[float]], score: str) -> Figure:
    title = f"Validation {score.replace('_', ' ')}"
    return by_round("The race", title, scores, "A line ends where its candidate was dropped.")


def race_section(result: RecommendResult) -> Section:
    rows = [
        [c.label, len(c.scores), c.scores[-1] if c.scores else None, c.lead, c.noise]
        for c in result.candidates
    ]
    facts = {"Recommended": result.strategy, "Cost in full runs": f"{result.cost:.1f}"}
    header = ["Candidate", "Rounds", "Last score", "Lead on fedavg", "Noise"]
    return Section(
        "Recommendation",
        [
            Text(result.reason, "lead"),
            Facts(facts),
            Text(strategy_flags(result.strategy, result.params), "code"),
            race_chart({c.label: c.scores for c in result.candidates}, result.settings.score),
            Table("Candidates", header, rows),
            *(
                Text(f"{c.label} failed: {c.error}", "warning")
                for c in result.candidates
                if c.error
            ),
            Text(result.paper_advice, "note"),
        ],
    )


def comparison(runs: Mapping[str, Sequence[Round]]) -> Section:
    def curves(title: str, key: str) -> Figure:
        series = {name: [getattr(played, key) for played in runs[name]] for name in runs}
        return by_round(f"{title} by round", title, series)

    keys = {"worst_accuracy": "Worst client", **_SCORES}
    rows = [[name, len(r), *(getattr(r[-1], key) for key in keys)] for name, r in runs.items()]
    return Section(
        "Side by side",
        [
            Table("In the last round", ["Run", "Rounds", *keys.values()], rows),
            curves("Accuracy", "accuracy"),
            curves("Worst client's accuracy", "worst_accuracy"),
        ],
    )
