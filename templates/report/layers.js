const PAGE_ROWS = 15;
const MORE_ROWS = 200;

function readLayers(columns, texts) {
  return columns.name.map((name, row) => {
    const [before, after, low, high, share] = ["before", "after", "low", "high", "share"].map((key) => columns[key][row]);
    const [op, ...devices] = ["op", "beforeOn", "afterOn"].map((key) => texts[columns[key][row]]);
    const change = before === null || after === null ? null : after - before;
    return { name: texts[name], op, before, after, change, low, high, share, devices, ranOn: devices.map((d) => d || "-").join(" → ") };
  });
}

// A layer that is unknown on one side is left out, or it would count as zero there.
function byOperator(layers) {
  const groups = new Map();
  for (const layer of layers.filter((item) => item.change !== null)) {
    const group = groups.get(layer.op) ?? { op: layer.op, count: 0, before: 0, after: 0, change: 0, share: null };
    for (const key of ["before", "after", "change"]) group[key] += layer[key];
    if (layer.share !== null) group.share += layer.share;
    group.count += 1;
    groups.set(layer.op, group);
  }
  return [...groups.values()].sort((a, b) => b.share - a.share || Math.abs(b.change) - Math.abs(a.change));
}

function columnsFor(layers, grouped) {
  const operator = { key: "op", title: "operator" };
  const times = [
    { key: "before", title: "baseline ms", show: (row) => figure(row.before) },
    { key: "after", title: "candidate ms", show: (row) => figure(row.after) },
    { key: "change", title: "change ms", show: (row) => signed(row.change) },
  ];
  const share = { key: "share", title: "share", show: (row) => (row.share === null ? "-" : `${Math.round(row.share * 100)}%`) };
  if (grouped) return [operator, { key: "count", title: "layers", show: (row) => row.count }, ...times, share];
  const columns = [{ key: "name", title: "layer" }, operator, ...times, share];
  if (layers.some((row) => row.low !== null)) {
    columns.splice(-1, 0, { key: "low", title: "interval", show: (row) => `[${figure(row.low)}, ${figure(row.high)}]` });
  }
  if (new Set(layers.flatMap((row) => row.devices).filter(Boolean)).size > 1) columns.push({ key: "ranOn", title: "ran on" });
  return columns;
}

function ordered(rows, { key, descending }) {
  if (!key) return rows;
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  const known = rows.filter((row) => row[key] !== null);
  known.sort((a, b) => compare(a[key], b[key]) * (descending ? -1 : 1));
  return [...known, ...rows.filter((row) => row[key] === null)];
}

function makeLayerTable(element, layers) {
  const [search, grouping, count, table, more] = ["input", "select", "output", "table", ".more"].map((part) => element.querySelector(part));
  let order = {};
  let limit = PAGE_ROWS;

  function header(column) {
    const cell = Object.assign(document.createElement("th"), { scope: "col", className: column.show ? "number" : "" });
    cell.dataset.key = column.key;
    const button = Object.assign(document.createElement("button"), { textContent: column.title });
    if (order.key === column.key) cell.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
    button.onclick = () => {
      order = { key: column.key, descending: order.key === column.key ? !order.descending : Boolean(column.show) };
      fill();
      table.querySelector("[aria-sort] button").focus();
    };
    cell.append(button);
    return cell;
  }

  function fill() {
    const wanted = search.value.trim().toLowerCase();
    const grouped = grouping.value === "operator";
    const found = layers.filter((layer) => `${layer.name} ${layer.op}`.toLowerCase().includes(wanted));
    const rows = ordered(grouped ? byOperator(found) : found, order);
    const columns = columnsFor(layers, grouped);
    table.tHead.rows[0].replaceChildren(...columns.map(header));
    table.tBodies[0].replaceChildren();
    for (const row of rows.slice(0, limit)) {
      const line = table.tBodies[0].insertRow();
      for (const { key, show } of columns) {
        const className = show ? "number" : row[key].length > 40 ? "long" : "";
        const cell = Object.assign(line.insertCell(), { textContent: show ? show(row) : row[key], className });
        cell.dataset.key = key;
      }
    }
    count.value = `${Math.min(limit, rows.length)} of ${rows.length}`;
    more.hidden = rows.length <= limit;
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
  fill();
}
