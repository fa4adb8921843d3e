"use strict";

const SYMBOLS = { slower: "triangle-up", faster: "triangle-down", same: "circle", inconclusive: "diamond-open" };
const WATERFALL_STEPS = 10;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads a subset of HTML in its labels.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const sum = (values) => values.reduce((total, value) => total + value, 0);

function figure(value) {
  if (value === null) return "unknown";
  const decimals = [99.95, 9.995, 0.9995, 0.09995, 0].findIndex((least) => Math.abs(value) >= least);
  return value ? value.toFixed(decimals) : "0";
}

const signed = (value) => (value > 0 ? "+" : "") + figure(value);

function fitted(text, element) {
  const half = Math.max(9, Math.floor(element.clientWidth / 42));
  return asText(text.length > 2 * half + 1 ? `${text.slice(0, half)}…${text.slice(-half)}` : text);
}

// Rows are numbered, since two names may look alike once they are shortened.
function rowsOf(names, element) {
  return {
    tickvals: names.map((_, row) => row),
    ticktext: names.map((name) => fitted(name, element)),
    range: [names.length - 0.4, -0.6],
    showgrid: false,
    ticklabelstandoff: 8,
  };
}

function plot(element, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true };
  const font = { color: colour("ink"), family: getComputedStyle(element).fontFamily, size: 12 };
  const whole = {
    width: element.clientWidth,
    margin: { l: 10, r: 16, t: 8, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font,
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("muted"), font },
    showlegend: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  };
  return Plotly.react(element, traces, whole, { displayModeBar: false });
}

function drawRatios(element, comparisons, { tolerance, metric }) {
  const rows = comparisons.filter((item) => item.low);
  const band = [1 / (1 + tolerance), 1 + tolerance];
  const traces = rows.map((item, row) => ({
    x: [item.ratio],
    y: [row],
    mode: "markers",
    marker: { symbol: SYMBOLS[item.verdict], size: 12, color: colour(item.verdict) },
    error_x: { array: [item.high - item.ratio], arrayminus: [item.ratio - item.low], color: colour(item.verdict), thickness: 2, width: 0 },
    hovertext: `${asText(item.candidate)}<br>${item.words}`,
    hoverinfo: "text",
  }));
  // An interval from two launches can span decades, and would flatten all the others.
  const ends = rows.flatMap((item) => [Math.max(item.low, item.ratio / 4), Math.min(item.high, item.ratio * 4)]);
  const [least, most] = [Math.min, Math.max].map((pick) => Math.log10(pick(...band, ...ends)));
  const margin = (most - least) * 0.08;
  const upright = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  return plot(element, traces, {
    height: 76 + (rows.length > 11 ? 19 : 28) * rows.length,
    xaxis: {
      type: "log",
      range: [least - margin, most + margin],
      side: rows.length > 11 ? "top" : "bottom",
      tickformat: ".3~g",
      ticksuffix: "×",
      nticks: Math.ceil(element.clientWidth / 100),
      minorloglabels: "complete",
      title: { text: `${metric} ÷ baseline` },
    },
    yaxis: rowsOf(rows.map((item) => item.candidate), element),
    shapes: [
      { ...upright, type: "rect", x0: band[0], x1: band[1], fillcolor: colour("band"), line: { width: 0 } },
      { ...upright, type: "line", x0: 1, x1: 1, line: { color: colour("muted"), width: 1, dash: "dot" } },
    ],
  });
}

function drawDistributions(element, timings) {
  const traces = timings.map((item, row) => ({
    type: "violin",
    orientation: "h",
    x: item.quantiles_ms,
    y0: row,
    width: 0.85,
    spanmode: "hard",
    points: false,
    box: { visible: true, fillcolor: colour("card"), line: { color: colour("ink"), width: 1 } },
    line: { color: colour("muted"), width: 1 },
    fillcolor: colour("band"),
    hoverinfo: "skip",
  }));
  return plot(element, traces, {
    height: 64 + (timings.length > 11 ? 28 : 56) * timings.length,
    xaxis: { title: { text: "ms" }, rangemode: "tozero" },
    yaxis: rowsOf(timings.map((item) => item.environment), element),
  });
}

function drawSeries(element, timings) {
  const styles = [["same", "circle-open"], ["slower", "triangle-up"], ["faster", "square"], ["inconclusive", "x"]];
  const traces = timings.map((item, position) => ({
    name: asText(item.environment),
    x: item.launches.flatMap(([start, blocks]) => [...blocks.map((_, block) => start + block + 1), null]),
    y: item.launches.flatMap(([, blocks]) => [...blocks, null]),
    mode: "lines+markers",
    line: { color: colour(styles[position][0]), width: 1 },
    marker: { symbol: styles[position][1], size: 6 },
  }));
  return plot(element, traces, {
    height: 290,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { title: { text: "block" }, showgrid: false },
    yaxis: { title: { text: "ms per inference" }, rangemode: "tozero" },
  });
}

function drawWaterfall(element, layers) {
  const known = layers.filter((layer) => layer.change !== null);
  const bySize = [...known].sort((a, b) => Math.abs(b.change) - Math.abs(a.change));
  const visible = bySize.filter((layer) => Math.abs(layer.change) >= Math.abs(bySize[0].change) / 100);
  const largest = new Set(visible.slice(0, WATERFALL_STEPS));
  const steps = known.filter((layer) => largest.has(layer));
  const rest = known.filter((layer) => !largest.has(layer));
  if (rest.length) steps.push({ name: `${rest.length} more`, change: sum(rest.map((layer) => layer.change)) });
  const changes = [...steps.map((step) => step.change), sum(steps.map((step) => step.change))];
  const names = [...steps.map((step) => step.name), "together"];
  let reached = 0;
  const ends = [0, ...steps.map((step) => (reached += step.change))];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const labelRoom = (most - least) * (element.clientWidth < 500 ? 0.45 : 0.1);
  const trace = {
    type: "waterfall",
    orientation: "h",
    x: changes,
    y: names.map((_, row) => row),
    measure: [...steps.map(() => "relative"), "total"],
    text: changes.map(signed),
    textposition: "outside",
    cliponaxis: false,
    hovertext: names.map(asText),
    hoverinfo: "text",
    increasing: { marker: { color: colour("slower") } },
    decreasing: { marker: { color: colour("faster") } },
    totals: { marker: { color: colour("same") } },
    connector: { line: { color: colour("muted"), width: 0.5 } },
  };
  return plot(element, [trace], {
    height: 64 + 25 * names.length,
    xaxis: { title: { text: "change in ms" }, range: [least - labelRoom * (least < 0), most + labelRoom] },
    yaxis: rowsOf(names, element),
  });
}
