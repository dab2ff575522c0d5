"""What a result says about boosted trees."""

from fedskew_server.jobs.train.result import Boosting
from fedskew_server.pages.blocks import COLOURS, Figure, Section, Table, Text, axis, by_round, plain

_MOST_COLUMNS = 15


def stopping(boosting: Boosting) -> Text:
    grown, kept = boosting.rounds_grown, boosting.rounds_kept
    text = f"The trees were grown on {boosting.rows:,} training rows"
    if not boosting.validation_rows:
        return Text(f"{text}, with none held out for validation.")
    text += (
        f", and {boosting.validation_rows:,} more were held out for validation. The loss on those"
    )
    if kept == grown:
        return Text(f"{text} was lowest in the last round, so more --rounds may do better.")
    return Text(f"{text} was lowest in round {kept} of {grown}, so the later trees were dropped.")


def tree_sections(boosting: Boosting) -> list[Section]:
    used = {name: column for name, column in boosting.importance.items() if column.splits}
    sections = []
    if shown := list(used.items())[:_MOST_COLUMNS]:
        rows = [[name, column.share, column.splits] for name, column in shown]
        table = Table(
            "Which columns matter", ["Column", "Share of the gain", "Splits"], rows, ".1%"
        )
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": [column.share for _, column in shown],
            "y": [plain(name) for name, _ in shown],
            "marker": {"color": COLOURS[0]},
        }
        layout = {
            "xaxis": axis("Share of the gain", tickformat=".0%"),
            "yaxis": axis("Column", autorange="reversed", type="category", dtick=1),
            "height": 100 + 24 * len(shown),
        }
        cut = f", and the first {len(shown)} are shown" * (len(shown) < len(used))
        note = (
            f"The trees split on {len(used)} of the {len(boosting.importance)} columns{cut}. A"
            " column's gain is how far its splits lowered the loss on the training rows. It shows"
            " what the model leans on, not what causes the label, and it favours columns with many"
            " values."
        )
        sections.append(
            Section("Columns", [Figure(table, [bars], layout, listed=True), Text(note, "note")])
        )
    if losses := boosting.validation_loss:
        curve = by_round("Validation loss by round", "Validation loss", {"Loss": losses})
        sections.append(Section("Early stopping", [curve], detail=True))
    return sections
