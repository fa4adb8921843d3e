const flameGraphs = JSON.parse(document.getElementById("flames").textContent);
// A narrower box, as a share of the graph's width, appears only after zooming in.
const MIN_BOX_WIDTH = 0.004;
const BOX_HEIGHT = 22;
const milliseconds = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

function flameTree(rows) {
  const boxes = rows.map(([parent, name, file, baseline, candidate]) => ({ parent, name, file, baseline, candidate, children: [] }));
  for (const box of boxes) {
    box.parent = boxes[box.parent];
    box.parent?.children.push(box);
  }
  return boxes;
}

function makeFlameGraph(element, rows) {
  const [search, side, reset, count, graph, detail] = ["input", "select", ".controls button", "output", ".flame", ".detail"].map((part) => element.querySelector(part));
  const boxes = flameTree(rows);
  const [root] = boxes;
  const change = (box) => box.candidate - box.baseline;
  let zoomed = root;
  // The element of each box that is drawn.
  let drawn = new Map();

  function describe(box) {
    const times = `${milliseconds(box.baseline)} → ${milliseconds(box.candidate)} ms`;
    const sign = change(box) > 0 ? "+" : "";
    return `${box.name}${box.file ? ` (${box.file})` : ""}: ${times}, ${sign}${milliseconds(change(box))} ms`;
  }

  function matches(box) {
    const searchWords = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = `${box.name} ${box.file}`.toLowerCase();
    return searchWords.length > 0 && box !== root && searchWords.every((word) => text.includes(word));
  }

  // A match inside another match is left out, so that no time is counted twice.
  const outermostMatches = (box) => (matches(box) ? [box] : box.children.flatMap(outermostMatches));

  function focusBox(box) {
    if (!drawn.has(box)) return;
    for (const [other, button] of drawn) button.tabIndex = other === box ? 0 : -1;
    drawn.get(box).focus();
  }

  function zoom(box) {
    // A box that the chosen side never ran has no width.
    if (!box[side.value]) side.value = side.value === "baseline" ? "candidate" : "baseline";
    zoomed = box;
    draw();
    focusBox(box);
  }

  function onKey(event, box) {
    const row = [...drawn.keys()].filter((other) => other.depth === box.depth);
    const callees = box.children.filter((child) => drawn.has(child));
    const targets = {
      ArrowUp: box.parent,
      ArrowDown: callees.sort((a, b) => b[side.value] - a[side.value])[0],
      ArrowLeft: row[row.indexOf(box) - 1],
      ArrowRight: row[row.indexOf(box) + 1],
    };
    if (event.key === "Escape") zoom(root);
    else if (event.key in targets) focusBox(targets[event.key]);
    else return;
    event.preventDefault();
  }

  function addBox(box, left, width) {
    box.depth = box.parent ? box.parent.depth + 1 : 0;
    const button = create("button", { textContent: box.name, title: describe(box), tabIndex: box === zoomed ? 0 : -1 });
    const strength = Math.abs(change(box)) / Math.max(box.baseline, box.candidate);
    button.className = `${change(box) > 0 ? "slower" : "faster"}${matches(box) ? " match" : ""}`;
    button.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${BOX_HEIGHT * box.depth}px;--strength:${strength}`;
    button.setAttribute("aria-label", describe(box));
    button.onclick = () => zoom(box);
    button.onkeydown = (event) => onKey(event, box);
    button.onfocus = button.onmouseenter = () => (detail.textContent = describe(box));
    drawn.set(box, button);
  }

  function addCallers(box) {
    if (box.parent) addCallers(box.parent);
    addBox(box, 0, 1);
  }

  function addCallees(box, left) {
    for (const child of box.children) {
      const width = child[side.value] / zoomed[side.value];
      if (width >= MIN_BOX_WIDTH) {
        addBox(child, left, Math.min(width, 1 - left));
        addCallees(child, left);
      }
      left += width;
    }
  }

  function draw() {
    while (zoomed.parent && !zoomed[side.value]) zoomed = zoomed.parent;
    drawn = new Map();
    addCallers(zoomed);
    addCallees(zoomed, 0);
    graph.replaceChildren(...drawn.values());
    graph.style.height = `${BOX_HEIGHT * (1 + Math.max(...[...drawn.keys()].map((box) => box.depth)))}px`;
    const found = outermostMatches(root);
    const [baseline, candidate] = ["baseline", "candidate"].map((name) => found.reduce((sum, box) => sum + box[name], 0));
    count.value = !search.value.trim() ? "" : found.length ? describe({ name: `${found.length} found`, baseline, candidate }) : "None found";
    reset.disabled = zoomed === root;
    detail.textContent = describe(zoomed);
  }

  search.oninput = side.onchange = draw;
  search.onkeydown = (event) => {
    const [largest] = outermostMatches(root).sort((a, b) => Math.abs(change(b)) - Math.abs(change(a)));
    if (event.key !== "Enter" || !largest) return;
    event.preventDefault();
    zoom(largest);
  };
  reset.onclick = () => zoom(root);
  side.value = change(root) < 0 ? "baseline" : "candidate";
  addEventListener("pageshow", () => setTimeout(draw));
  element.hidden = false;
  draw();
}

for (const element of document.querySelectorAll("[data-flame]")) makeFlameGraph(element, flameGraphs[element.dataset.flame]);
