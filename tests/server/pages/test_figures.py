import pytest

from fedskew_common.task.targets import find_target
from fedskew_server.jobs.explain.figures import overlay
from fedskew_server.jobs.explain.result import Histogram
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.measure.blocks import heat_map, measurement_sections
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.train.spec import TrainSpec
from fedskew_server.pages.blocks import Figure, Section, Table, Text
from fedskew_server.pages.jobs import main_table, result_sections
from fedskew_server.pages.render import render
from tests.helpers import sites_from
from tests.support import run_in_memory

ACCURACY = find_target("class").scores[0]


@pytest.fixture
def sites(clinics, tmp_path):
    return sites_from(clinics, tmp_path, label="outcome")


def drawn(*blocks):
    values = {"title": "", "subtitle": "", "csrf": None, "live": False}
    return render("page.html", sections=[Section("All", list(blocks))], **values)


@pytest.mark.slow
def test_the_dataskew_axis_ends_where_dataskew_must_and_takes_in_the_floor(sites):
    def top(result):
        blocks = next(s.blocks for s in measurement_sections(result) if s.title == "Dataskew")
        return blocks[0].layout["xaxis"]["range"][1] ** 2

    result = run_in_memory(sites[:2], MeasureSpec(wait=0, min_steps=5)).result
    assert top(result) == pytest.approx(2)
    many = dict.fromkeys(map(str, range(200)), result.clients["east"])
    assert 12 < top(result.model_copy(update={"clients": many, "noise_floor": 12})) < 20


@pytest.mark.slow
def test_warnings_come_before_the_charts(sites):
    result = run_in_memory(sites, TrainSpec(wait=0, rounds=1, epochs=1)).result
    blocks = result_sections(result.model_dump(mode="json") | {"warnings": ["Beware."]})[0].blocks
    first_chart = next(at for at, block in enumerate(blocks) if isinstance(block, Figure))
    assert blocks.index(Text("Beware.", "warning")) < first_chart


def test_a_spreadsheet_gets_the_p_value_that_a_page_rounds(sites):
    result = run_in_memory(sites, FitSpec(wait=0, columns=["age"])).result
    table = main_table(result.model_dump(mode="json"))
    at = table.header.index("p")
    assert isinstance(table.rows[1][at], str)
    assert table.for_spreadsheet()[2][at] == result.coefficients["age"].p_value


def test_no_colour_of_the_heat_map_is_grey():
    for _, colour in heat_map({"a": {"a": 0.5}}, ACCURACY, [], []).traces[0]["colorscale"]:
        channels = bytes.fromhex(colour[1:])
        assert max(channels) - min(channels) > 40


def test_clients_too_many_to_name_are_ordered_by_score_and_fit_a_phone():
    scores = {"site-0": {f"site-{n}": n * 37 % 200 / 200 for n in range(200)}}
    figure = heat_map(scores, ACCURACY, [], [])
    assert figure.traces[0]["z"] == [sorted(scores["site-0"].values(), reverse=True)]
    assert figure.min_width == 0


def colours(sites, first):
    histogram = Histogram(labels=["low", "high"], by_client=dict.fromkeys(sites, (0.5, 0.5)))
    traces = overlay("age", histogram, sites, first).traces
    return {t["name"]: t["line"]["color"] for t in traces if t.get("showlegend", True)}


def test_a_few_sites_keep_their_colours_and_of_many_only_those_that_stand_out_have_one():
    assert colours(list("abcd"), ["d"]) == colours(list("abcd"), ["b"])
    assert list(colours([f"site-{n}" for n in range(67)], ["site-9"])) == ["Other sites", "site-9"]


def test_a_table_that_scrolls_says_how_long_it_is():
    def table(rows):
        return Table("Sites", ["Site", "Rows"], [[f"site-{n}", n] for n in range(rows)])

    assert "has 200 rows" in drawn(table(200))
    assert "scrolls" not in drawn(table(40))


def test_commands_and_flags_are_set_as_code():
    page = drawn(Text("Try `fit --by-site` or --min-steps at a--b, `<i>`."))
    assert "<code>fit --by-site</code> or <code>--min-steps</code> at a--b, `&lt;i&gt;`." in page
