"use strict";

const PAGE_ROWS = 10;
const MORE_ROWS = 200;
const { texts, tables } = JSON.parse(document.getElementById("data").textContent);
const collator = new Intl.Collator("en", { numeric: true });

const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
const classOf = (text) => (/\S{25}/.test(text) ? "long unbroken" : text.length > 10 ? "long" : "");
const valueOf = (cell) => parseFloat(cell.replace(/^\[|,(?=\d)/g, ""));

// Cells without a figure, such as "unknown", come last in both sort directions.
function ordered(rows, { column, descending, byValue }) {
  if (column === undefined) return rows;
  const isKnown = (row) => !byValue || !Number.isNaN(valueOf(row[column]));
  const compare = byValue ? (a, b) => valueOf(a) - valueOf(b) : collator.compare;
  const known = rows.filter(isKnown).sort((a, b) => compare(a[column], b[column]) * (descending ? -1 : 1));
  return [...known, ...rows.filter((row) => !isKnown(row))];
}

function makeLayerTable(element, groupings) {
  const [controls, search, grouping, count, table, more] = [".controls", "input", "select", "output", "table", ".more"].map((part) => element.querySelector(part));
  let order = {};
  let limit = PAGE_ROWS;

  function header(title, column, isNumber) {
    const cell = create("th", { scope: "col", className: isNumber ? "number" : "" });
    const button = create("button", { textContent: title });
    const byValue = isNumber || title === "interval";
    if (order.column === column) cell.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
    button.onclick = () => {
      order = { column, byValue, descending: order.column === column ? !order.descending : byValue };
      fill();
      table.querySelector("[aria-sort] button").focus();
    };
    cell.append(button);
    return cell;
  }

  function fill() {
    const { headers, numeric, rows, total } = groupings[grouping.value];
    // The chart labels a layer as "…/end/of/name (Operator)", and a search for that label must find the layer.
    const searchWords = search.value.toLowerCase().split(/[\s()…]+/);
    const all = rows.map((row) => row.map((index) => texts[index]));
    const nameOf = (row) => row.filter((_, column) => column < 2 && !numeric[column]).join(" ").toLowerCase();
    const matches = all.filter((row) => searchWords.every((word) => nameOf(row).includes(word)));
    table.tHead.rows[0].replaceChildren(...headers.map((title, column) => header(title, column, numeric[column])));
    table.tBodies[0].replaceChildren();
    for (const row of ordered(matches, order).slice(0, limit)) {
      const line = table.tBodies[0].insertRow();
      row.forEach((text, column) => {
        const cell = Object.assign(line.insertCell(), { textContent: text, className: numeric[column] ? "number" : classOf(text) });
        cell.dataset.label = headers[column];
      });
    }
    const leftOut = total > rows.length ? `. This page holds the first ${rows.length} of ${total}` : "";
    count.value = `${Math.min(limit, matches.length)} of ${matches.length}${leftOut}`;
    more.hidden = matches.length <= limit;
  }

  search.oninput = fill;
  grouping.onchange = () => {
    order = {};
    fill();
  };
  more.onclick = () => {
    limit += MORE_ROWS;
    fill();
  };
  // After Back, a browser restores the controls once the page is shown, and fires no event for them.
  addEventListener("pageshow", () => setTimeout(fill));
  grouping.hidden = !groupings.operator.rows.length;
  controls.hidden = false;
  fill();
}

for (const element of document.querySelectorAll("[data-layers]")) makeLayerTable(element, tables[element.dataset.layers]);
