import pytest

from fedskew_server.pages.blocks import TALLEST, Section, Table, by_round
from fedskew_server.pages.charts import forest_plot
from fedskew_server.pages.render import report

# It runs after the page's own listener, and so sees what is printed.
WATCH = """addEventListener("beforeprint", () => {
  const all = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.offsetWidth);
  const sheet = document.querySelector("main").getBoundingClientRect();
  window.printed = {
    width: sheet.width,
    overhang: Math.max(...all("table").map((t) => t.getBoundingClientRect().right - sheet.right)),
    headers: all("thead th").map((cell) => cell.textContent),
    chart: document.querySelector(".main-svg").getBoundingClientRect().width,
  };
})"""


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "screen"), [("A4", 390), ("Letter", 1400)])
def test_paper_gets_every_column_and_charts_of_its_own_width(page, tmp_path, paper, screen):
    sites = [f"hospital-{number}" for number in range(67)]
    wide = Table("Table 1", ["Column", *sites], [["age", *range(67)]])
    blocks = [wide, by_round("Loss", "Loss", {"Loss": [2.0, 1.0]})]
    (tmp_path / "report.html").write_text(report("Wide", [Section("All", blocks)]), "utf-8")
    page.set_viewport_size({"width": screen, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    page.evaluate(WATCH)
    page.pdf(format=paper)
    printed = page.evaluate("window.printed")
    assert printed["overhang"] <= 1
    assert [name for name in printed["headers"] if name != "Column"] == sites
    assert printed["chart"] == pytest.approx(printed["width"], abs=1)
    assert page.locator("table:visible").count() == 1


@pytest.mark.parametrize(("sites", "named"), [(4, 4), (67, 67), (200, 0)])
def test_a_forest_plot_fits_one_sheet(sites, named):
    rows = {f"site-{number}": (-number, -number - 1.0, 1.0) for number in range(sites)}
    figure = forest_plot("Effect", "Site", "Effect", rows, overall={"Mean": (0.0, -1.0, 1.0)})
    assert figure.layout["height"] <= TALLEST
    assert len(figure.layout["yaxis"]["ticktext"]) == named + 1
    assert sorted(row[0] for row in figure.table.rows) == sorted([*rows, "Mean"])
