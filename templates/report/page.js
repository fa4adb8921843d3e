const MOST_SERIES = 4;
const data = JSON.parse(document.getElementById("data").textContent);
// How to draw each chart. One that is folded away is drawn when it is opened.
const painters = new Map();

function paint(within) {
  const charts = [...within.querySelectorAll(".chart")].filter((chart) => !chart.closest("details:not([open])"));
  return Promise.all(charts.map((chart) => painters.get(chart)(chart)));
}

function offerSeries(section, timings) {
  const chooser = section.querySelector("[data-chart=series]")?.previousElementSibling.firstElementChild;
  const baseline = timings.filter((item) => item.environment === data.baseline);
  const others = timings.filter((item) => item.environment !== data.baseline);
  if (timings.length <= MOST_SERIES) return () => [...baseline, ...others];
  chooser.append(...others.map((item) => new Option(item.environment)));
  chooser.hidden = false;
  chooser.onchange = () => paint(chooser.closest("details"));
  return () => [...baseline, others[chooser.selectedIndex]];
}

for (const section of document.querySelectorAll("[data-workload]")) {
  const { name, timings } = data.workloads[section.dataset.workload];
  const compared = data.comparisons.filter((item) => item.workload === name);
  const chosenSeries = offerSeries(section, timings);
  painters.set(section.querySelector("[data-chart=ratios]"), (chart) => drawRatios(chart, compared, data));
  painters.set(section.querySelector("[data-chart=distributions]"), (chart) => drawDistributions(chart, timings));
  painters.set(section.querySelector("[data-chart=series]"), (chart) => drawSeries(chart, chosenSeries()));
}

for (const card of document.querySelectorAll("[data-comparison]")) {
  let layers;
  painters.set(card.querySelector(".chart"), (chart) => {
    if (!layers) {
      layers = readLayers(data.comparisons[card.dataset.comparison].layers, data.texts);
      makeLayerTable(card.querySelector(".layers"), layers);
    }
    return drawWaterfall(chart, layers);
  });
}

for (const card of document.querySelectorAll("details.card")) card.addEventListener("toggle", () => paint(card));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => paint(document));
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => paint(document), 100);
});
document.body.classList.add("scripted");
paint(document).then(() => document.body.classList.add("drawn"));
