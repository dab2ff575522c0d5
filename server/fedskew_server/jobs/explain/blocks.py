"""An explanation: likely faults first, then differences, and then the figures behind them."""

from collections import Counter
from dataclasses import replace

from fedskew_common.base.text import in_words
from fedskew_server.jobs.explain.figures import forest, overlay, site_map, stacked, survival_curves
from fedskew_server.jobs.explain.result import ExplainResult, Finding
from fedskew_server.jobs.explain.tables import ESTIMATES, LEGEND, findings_table, table_one
from fedskew_server.pages.blocks import Block, Section, Table, Text

_MOST_FAULTS = 8
_MOST_DIFFERENCES = 8
_MOST_COSTS = 3
_MOST_FORESTS = 6
_EXCERPT_SITES = 4
_EXCERPT_COLUMNS = 8

_MENDING = (
    "Nothing has been changed. With --out DIR, each fix is written to DIR/fixes/SITE.toml. Read it"
    " with the site, which applies it with `fedskew client --fix FILE`; a local federation takes"
    " --fixes DIR/fixes. Then run `fedskew explain` again."
)
_NOT_ALIKE = "That does not show that the sites are alike."
_EXCERPT = (
    "~ marks an estimate. The whole table is in table1.csv (with --out), and on the page that"
    " `fedskew report` writes."
)
UNSEEN = (
    "This cannot see a fault that every site shares or that touches only a few rows, and small"
    " sites show only large differences."
)


def explanation_sections(result: ExplainResult) -> list[Section]:
    if result.settings.secure:
        return _pooled_sections(result)
    faults = [finding for finding in result.findings if finding.fault]
    differences = [finding for finding in result.findings if not finding.fault]
    costs: list[Block] = [Text(cost.text) for cost in result.costs[:_MOST_COSTS]]
    costs += _more(len(result.costs) - _MOST_COSTS, "--json has")
    if faults and costs:
        costs.append(Text("These figures may change once the faults are mended.", "note"))
    mended: list[Block] = [Text(line) for line in result.mended[:_MOST_FAULTS]]
    mended += _more(len(result.mended) - _MOST_FAULTS, "--json has")
    sections = [
        Section("Findings", [Text(_lead(result, len(faults), len(differences)), "lead")]),
        *_listed("Likely faults", faults, _MOST_FAULTS, [Text(_MENDING, "note")]),
        *_listed(
            "Differences, which may well be real", _varied(differences), _MOST_DIFFERENCES, []
        ),
        Section("Mended", mended),
        Section("What it costs", costs),
        Section("The columns that differ most", _excerpt(result)),
        Section("What was not looked at", [Text(note, "note") for note in (*result.notes, UNSEEN)]),
        Section("Sites and columns", _site_map(result), detail=True),
        Section("Distributions", _distributions(result), detail=True),
        Section("Effects by site", _forests(result), detail=True),
        Section("Table 1", [table_one(result), Text(LEGEND, "note")], detail=True),
        Section("All findings", [_all_findings(result)] * bool(result.findings), detail=True),
    ]
    return [section for section in sections if section.blocks]


def in_brief(result: ExplainResult) -> list[Block]:
    """For a longer report, which has listed the likely faults already."""
    differences = [finding for finding in result.findings if not finding.fault]
    lead = _lead(result, len(result.findings) - len(differences), len(differences))
    listed = _listed("", _varied(differences), _MOST_DIFFERENCES, [])
    return [
        Text(lead),
        *(block for section in listed for block in section.blocks),
        *map(Text, result.mended[:_MOST_FAULTS]),
        *_more(len(result.mended) - _MOST_FAULTS, "--json has"),
        *_site_map(result),
        *(Text(note, "note") for note in (*result.warnings, *result.notes, UNSEEN)),
    ]


def _site_map(result: ExplainResult) -> list[Block]:
    return [site_map(result)] if len(result.clients) > 1 and result.columns else []


def _forests(result: ExplainResult) -> list[Block]:
    forests: list[Block] = [forest(f.forest) for f in result.findings if f.forest]
    return forests[:_MOST_FORESTS]


def _pooled_sections(result: ExplainResult) -> list[Section]:
    lead, *notes = result.notes
    table: list[Block] = [table_one(result), Text(ESTIMATES, "note")]
    return [
        Section("Findings", [Text(lead, "lead")]),
        Section("Table 1", [*table, *(Text(note, "note") for note in notes)]),
    ]


def _lead(result: ExplainResult, faults: int, differences: int) -> str:
    rows = sum(member.train_rows + member.test_rows for member in result.clients.values())
    if len(result.clients) == 1:
        return f"One site with {rows:,} rows is described. It takes two to compare."
    scope = f"{len(result.columns):,} columns, {len(result.clients):,} sites and {rows:,} rows"
    if not result.findings:
        return f"No fault and no difference was found in {scope}. {_NOT_ALIKE}"
    found = f"{faults or 'No'} likely fault{'s' * (faults > 1)}"
    return f"{found} and {differences or 'no'} difference{'s' * (differences > 1)} in {scope}."


def _varied(differences: list[Finding]) -> list[Finding]:
    """The kinds take turns on the first screen, or many of one would crowd the others off it."""
    seen: Counter[str] = Counter()
    turns = []
    for finding in differences:
        turns.append(seen[finding.kind])
        seen[finding.kind] += 1
    shown = set(sorted(range(len(turns)), key=turns.__getitem__)[:_MOST_DIFFERENCES])
    return [differences[at] for at in sorted(range(len(turns)), key=lambda at: at not in shown)]


def _listed(title: str, findings: list[Finding], most: int, after: list[Block]) -> list[Section]:
    if not findings:
        return []
    label = "Likely fault" if findings[0].fault else "Difference"
    lines: list[Block] = [
        Text(f"{label} ({f.kind.replace('_', ' ')}): {f.text}") for f in findings[:most]
    ]
    more = _more(len(findings) - most, "findings.csv (with --out) has")
    return [Section(title, [*lines, *more, *after])]


def _more(count: int, where: str) -> list[Block]:
    return [Text(f"{where} {count} more.", "note")] if count > 0 else []


def _all_findings(result: ExplainResult) -> Table:
    """A finding may be of a hundred sites, which only a spreadsheet has room to name."""
    table = findings_table(result)
    at = table.header.index("Sites")
    rows = [
        [*row[:at], in_words(finding.clients) if finding.clients else "", *row[at + 1 :]]
        for row, finding in zip(table.rows, result.findings, strict=True)
    ]
    return replace(table, rows=rows, exact=table.for_spreadsheet())


def _by_findings(result: ExplainResult) -> list[str]:
    """The sites, those in the gravest findings first."""
    firsts = [site for finding in result.findings for site in finding.clients[:2]]
    return list(dict.fromkeys([*firsts, *result.clients]))


def _excerpt(result: ExplainResult) -> list[Block]:
    names = list(dict.fromkeys([*(f.column for f in result.findings), *result.columns]))
    table = table_one(
        result, sorted(_by_findings(result)[:_EXCERPT_SITES]), names[:_EXCERPT_COLUMNS]
    )
    return [table, Text(_EXCERPT, "note")]


def _distributions(result: ExplainResult) -> list[Block]:
    def standing_out(name: str) -> list[str]:
        return [site for f in result.findings if f.column == name for site in f.clients]

    figures: list[Block] = []
    sites = list(result.clients)
    for name in dict.fromkeys([*(f.column for f in result.findings), *result.columns]):
        if histogram := (column := result.columns[name]).histogram:
            by_level = column.categories or len(histogram.labels) < 4
            figures.append(
                stacked(name, histogram)
                if by_level
                else overlay(name, histogram, sites, standing_out(name))
            )
    if result.survival:
        time = list(result.columns)[-1]
        first = [*standing_out(result.label or time), *standing_out(time)]
        figures.insert(0, survival_curves(result.survival, time, sites, first))
    return figures
