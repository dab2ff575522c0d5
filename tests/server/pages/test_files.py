import csv
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from fedskew_server.jobs.explain.spec import ExplainSpec
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.train.spec import TrainSpec
from fedskew_server.pages.blocks import COLOURS, Figure, Section, Table, by_round, line_chart
from fedskew_server.pages.charts import forest_plot
from fedskew_server.pages.files import section_files
from fedskew_server.pages.jobs import result_sections
from fedskew_server.pages.svg import figure_svg
from fedskew_server.pages.svg.values import formatted
from tests.helpers import sites_from, wards
from tests.support import run_in_memory

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = ["$x^2$ and $\\oops$", "<b>A&amp;B</b>", "_first", "病院"]


def texts(svg):
    return {text.text: text for text in ElementTree.fromstring(svg).iter(f"{SVG}text")}


def test_any_title_gives_a_safe_path_of_its_own():
    titles = ["../../Âge d'or", "AGE DOR", "age-dor-2", "NUL", "病院", "", "x" * 300, "x" * 301]
    files = section_files([Section("All", [Table(title, ["a"], [[1]]) for title in titles])])
    slugs = ["age-dor", "age-dor-2", "age-dor-2-2", "nul-2", "untitled", "untitled-2"]
    assert list(files) == [f"tables/{s}.csv" for s in [*slugs, "x" * 60, "x" * 60 + "-2"]]


def test_a_figures_table_is_unrounded_and_holds_no_formula():
    files = section_files([Section("All", [by_round("Loss", "Loss", {"=1+1": [1 / 3, None]})])])
    assert list(files) == ["tables/loss.csv", "figures/loss.svg"]
    rows = list(csv.reader(files["tables/loss.csv"].removeprefix("\ufeff").splitlines()))
    assert rows == [["Round", "'=1+1"], ["1", repr(1 / 3)], ["2", ""]]


@pytest.mark.filterwarnings("error")
def test_users_text_is_drawn_as_typed_and_always_to_the_same_bytes():
    figure = by_round("$a$ <i>\x01", "Loss", {name: [1.0, 2.0] for name in AWKWARD}, "A note.")
    svg = figure_svg(figure)
    assert {*AWKWARD, "$a$ <i>", "A note."} <= texts(svg).keys()
    assert svg == figure_svg(figure)


def test_ratios_lie_on_a_log_axis_beside_their_names():
    rows = {"half": (0.5, 0.2, 0.9), "double": (2.0, 1.5, 5.0)}
    svg = figure_svg(forest_plot("Odds", "Term", "Ratio", rows, no_effect=1, ratios=True))
    labels = texts(svg)
    uses = ElementTree.fromstring(svg).iter(f"{SVG}use")
    marks = [use for use in uses if COLOURS[0] in use.get("style")]
    for mark, name, tick in zip(marks, rows, ("0.5", "2"), strict=True):
        assert float(mark.get("x")) == pytest.approx(float(labels[tick].get("x")))
        assert float(mark.get("y")) == pytest.approx(float(labels[name].get("y")), abs=5)
    half, one, double = (float(labels[tick].get("x")) for tick in ("0.5", "1", "2"))
    assert one - half == pytest.approx(double - one)


@pytest.mark.filterwarnings("error")
def test_figures_with_nothing_or_too_much_to_show_are_still_drawn():
    long = {f"{'long name ' * 20}{n}": (1.0, 1e-200, 1e200) for n in range(3)}
    figures = [
        by_round("No scores", "Loss", {"Loss": [None, None]}),
        by_round("Long names", "Loss", {name: [1.0] for name in long}),
        forest_plot("No rows", "Term", "Ratio", {}, ratios=True),
        forest_plot("Separation", "Term", "Ratio", long, no_effect=1, ratios=True),
    ]
    for figure in figures:
        assert figure.table.title in texts(figure_svg(figure))


def test_times_are_spaced_as_times():
    points = {"2026-01-01 00:00:00": 1.0, "2026-01-02 00:00:00": 2.0, "2026-01-05 00:00:00": 1.0}
    svg = figure_svg(line_chart("Skew", "Time", "Skew", {"a": points}, x_axis={"type": "date"}))
    first, second, last = map(
        float, re.findall(f'x="(.*?)" y=".*?" style="fill: {COLOURS[0]}', svg)
    )
    assert last - second == pytest.approx(3 * (second - first))


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [(1, ".1~%", "100%"), (0.125, ".1~%", "12.5%"), (0.1, ".0%", "10%"), (12345, ".3r", "12,300")],
)
def test_numbers_are_written_as_plotly_writes_them(value, form, text):
    assert formatted(value, form) == text


def test_matplotlib_is_loaded_only_to_draw():
    code = "import sys, fedskew_server.pages.files; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning:fedskew_server")
def test_every_figure_of_real_jobs_is_drawn(clinics, tmp_path):
    classes = sites_from(clinics, tmp_path / "classes", label="outcome")
    survival = sites_from(wards("survival"), tmp_path / "survival", label="died", time="days")
    jobs = [
        (survival, ExplainSpec(wait=0)),
        (classes, FitSpec(wait=0, columns=["age", "smoker"], validate="sites")),
        (classes, TrainSpec(wait=0, strategy="auto", rounds=3, epochs=1)),
        (classes, TrainSpec(wait=0, model="trees", rounds=3)),
    ]
    results = [run_in_memory(*job).result.model_dump(mode="json") for job in jobs]
    sections = [section for result in results for section in result_sections(result)]
    figures = [b for section in sections for b in section.blocks if isinstance(b, Figure)]
    drawn = [text for path, text in section_files(sections).items() if path.endswith(".svg")]
    assert {t["type"] for f in figures for t in f.traces} == {"scatter", "bar", "heatmap"}
    for figure, svg in zip(figures, drawn, strict=True):
        y_axis = figure.layout["yaxis"]
        names = [*y_axis.get("ticktext", []), figure.layout["xaxis"]["title"]["text"]]
        assert {figure.table.title, *names} <= texts(svg).keys()
