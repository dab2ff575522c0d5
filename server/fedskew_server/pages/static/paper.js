"use strict";

// Before printing, the page is laid out at the paper's width, so that charts and tables can be fitted to it.

function withColumns(table, keep) {
  const piece = document.createElement("table");
  if (table.caption) piece.append(table.caption.cloneNode(true));
  for (const [rows, group] of [[table.tHead.rows, piece.createTHead()], [table.tBodies[0].rows, piece.createTBody()]]) {
    for (const row of rows) group.insertRow().append(...[0, ...keep].map((at) => row.cells[at].cloneNode(true)));
  }
  return piece;
}

// A table that is too wide is printed as several, each with its first column.
function splitTable(table, room) {
  const [first, ...widths] = [...table.tHead.rows[0].cells].map((cell) => cell.getBoundingClientRect().width);
  const pieces = [];
  let used = Infinity;
  widths.forEach((width, at) => {
    if (used + width > room) {
      pieces.push([]);
      used = first;
    }
    pieces.at(-1).push(at + 1);
    used += width;
  });
  const split = Object.assign(document.createElement("div"), { className: "split" });
  split.append(...pieces.map((keep) => withColumns(table, keep)));
  split.querySelectorAll("caption").forEach((caption, at) => caption.append(` (${at + 1} of ${pieces.length})`));
  table.before(split);
}

function fitTable(table) {
  const holder = table.parentElement;
  holder.style.removeProperty("--abreast");
  if (table.offsetWidth > holder.clientWidth + 1) return splitTable(table, holder.clientWidth);
  const abreast = Math.floor(holder.clientWidth / (table.offsetWidth + 16));
  if (abreast > 1 && table.rows.length > 30) holder.style.setProperty("--abreast", abreast);
}

function fitCharts() {
  for (const plot of document.querySelectorAll(".js-plotly-plot")) Plotly.relayout(plot, { autosize: true });
}

addEventListener("beforeprint", () => {
  document.body.classList.add("paper");
  document.querySelectorAll(":is(section, details[open]) > .table > table").forEach(fitTable);
  fitCharts();
});

addEventListener("afterprint", () => {
  document.body.classList.remove("paper");
  document.querySelectorAll(".split").forEach((split) => split.remove());
  fitCharts();
});
