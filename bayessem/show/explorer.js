"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const SLIDERS = ["position", "size", "width"];
const [LEFT, RIGHT, TOP, BOTTOM] = [58, 392, 8, 285];
const scale = ([low, high], from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
const across = scale(data.axes[0].window, LEFT, RIGHT);
const up = scale(data.axes[1].window, BOTTOM, TOP);

function add(parent, tag, attributes = {}, text = "") {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return parent.appendChild(child);
}

function figure(value) {
  if (value === null) return "undefined";
  const size = Math.abs(value);
  if (size < 1e-9) return "0.000";
  return size >= 0.01 && size < 100 ? value.toFixed(3) : Number(value.toPrecision(4)).toString();
}

function ticks([low, high]) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, k) => Number(((first + k) * step).toPrecision(12)));
}

// Returns the area within the axes, which cuts off whatever lies beyond them.
function axes(plot, sideTitle) {
  plot.replaceChildren();
  add(plot, "path", { d: `M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}`, fill: "none", stroke: "#222" });
  for (const tick of ticks(data.axes[0].window)) {
    add(plot, "text", { x: across(tick), y: BOTTOM + 16, "text-anchor": "middle" }, tick);
  }
  add(plot, "text", { x: (LEFT + RIGHT) / 2, y: BOTTOM + 38, "text-anchor": "middle" }, data.axes[0].name);
  add(plot, "text", { transform: `translate(13 ${BOTTOM / 2}) rotate(-90)`, "text-anchor": "middle" }, sideTitle);
  const [width, height] = [RIGHT - LEFT, BOTTOM - TOP];
  return add(plot, "svg", { x: LEFT, y: TOP, width, height, viewBox: `${LEFT} ${TOP} ${width} ${height}` });
}

const pairs = ([xs, ys]) => xs.map((x, k) => [x, ys[k]]).filter((pair) => !pair.includes(null));

function drawScatter(stop, fit, step) {
  const area = axes(byId("scatter"), data.axes[1].name);
  for (const tick of ticks(data.axes[1].window)) {
    add(byId("scatter"), "text", { x: LEFT - 5, y: up(tick) + 4, "text-anchor": "end" }, tick);
  }
  for (const [x, y] of pairs(fit.draws)) {
    add(area, "circle", { class: "draw", cx: across(x), cy: up(y), r: 1.8, fill: "var(--posterior)", opacity: 0.35 });
  }
  const points = pairs(stop.path).map(([x, y]) => `${across(x)},${up(y)}`).join(" ");
  add(area, "polyline", { points, fill: "none", stroke: "var(--walk)", "stroke-width": 2 });
  const [cx, cy] = [across(stop.path[0][step]), up(stop.path[1][step])];
  add(area, "circle", { id: "marker", cx, cy, r: 6, fill: "white", stroke: "var(--walk)", "stroke-width": 3 });
  const curve = stop.isRidge ? "Every point of the curve fits equally well." : "The best fit lies on the line.";
  const hidden = pairs(fit.draws).filter(([x, y]) => across(x) < LEFT || across(x) > RIGHT || up(y) < TOP || up(y) > BOTTOM);
  const share = Math.round((100 * hidden.length) / fit.draws[0].length);
  byId("scatter-note").textContent = curve + (share >= 5 ? ` ${share}% of the draws lie outside the picture.` : "");
}

function drawMarginal(stop, fit, prior, step) {
  const area = axes(byId("marginal"), "density");
  const height = scale([0, 1.05 * Math.max(...fit.density, ...prior, 1)], BOTTOM, TOP);
  [["prior", prior], ["posterior", fit.density]].forEach(([name, density], place) => {
    const width = (RIGHT - LEFT) / density.length;
    const steps = density.map((value) => `V${height(value)}h${width}`).join("");
    add(area, "path", { id: name, d: `M${LEFT} ${BOTTOM}${steps}V${BOTTOM}Z`, fill: `var(--${name})`, opacity: 0.55 });
    add(area, "rect", { x: RIGHT - 80, y: TOP + 4 + 18 * place, width: 11, height: 11, fill: `var(--${name})`, opacity: 0.55 });
    add(area, "text", { x: RIGHT - 64, y: TOP + 14 + 18 * place }, name);
  });
  add(area, "path", { d: `M${across(stop.path[0][step])} ${TOP}V${BOTTOM}`, stroke: "var(--walk)", "stroke-width": 2 });
  const doubt = fit.converged ? "" : " This fit did not converge, so its picture is rough.";
  byId("interval").textContent = `95% interval: ${fit.interval.map(figure).join(" to ")}.${doubt}`;
}

// A cell is bold if it reads differently anywhere along the walk.
function addCell(line, alongTheWalk, step) {
  const [low, high] = [Math.min(...alongTheWalk), Math.max(...alongTheWalk)];
  const moves = high - low > 2e-4 * Math.max(Math.abs(low), Math.abs(high)) && figure(low) !== figure(high);
  add(line, "td", moves ? { class: "moves" } : {}, figure(alongTheWalk[step]));
}

function fillTables(stop, step) {
  byId("parameters").replaceChildren();
  data.parameters.forEach((name, place) => {
    const line = add(byId("parameters"), "tr");
    add(line, "th", {}, name);
    addCell(line, stop.values.map((values) => values[place]), step);
  });
  byId("covariances").replaceChildren();
  data.blocks.forEach(({ title, names }, block) => {
    const table = add(byId("covariances"), "table");
    add(table, "caption", {}, title);
    const header = add(table, "tr");
    for (const name of ["", ...names]) add(header, "th", {}, name);
    names.forEach((name, i) => {
      const line = add(table, "tr");
      add(line, "th", {}, name);
      for (let j = 0; j <= i; j++) addCell(line, stop.covariances[block].map((cov) => cov[i][j]), step);
    });
  });
}

function draw() {
  const [stop, width] = [data.stops[byId("size").value], byId("width").value];
  const step = Math.round((byId("position").value / byId("position").max) * (stop.values.length - 1));
  byId("lesson").textContent = stop.isRidge
    ? "These parameters are not identified. Along the ridge they change, while the implied covariances and the " +
      "likelihood stand still. More data make the ridge thinner but no shorter. Only the priors choose a place on it."
    : "These parameters are identified, so there is no ridge. Any move changes the implied moments, and the " +
      "likelihood falls. More data shrink the posterior to a point, and the priors matter less and less.";
  byId("position-title").textContent = stop.isRidge ? "Place on the ridge" : "Place on the line";
  byId("position-value").textContent = `${data.axes[0].name} = ${figure(stop.path[0][step])}`;
  byId("size-value").textContent = `${stop.n.toLocaleString("en")} (${stop.isOwnData ? "the data" : "simulated"})`;
  byId("width-value").textContent = `${data.widths[width]} × as stated`;
  byId("width-title").textContent = `Width of ${data.widened}`;
  for (const id of SLIDERS) byId(id).setAttribute("aria-valuetext", byId(`${id}-value`).textContent);
  const span = (fits) => `${figure(fits[0].median)} to ${figure(fits.at(-1).median)}`;
  byId("pull").textContent =
    `From the narrowest prior to the widest, the median goes from ${span(stop.fits)}. ` +
    `From the smallest sample to the largest, it goes from ${span(data.stops.map((own) => own.fits[width]))}.`;
  byId("log-likelihood").textContent = stop.logLikelihoods[step].toFixed(2);
  byId("log-likelihood").className = stop.isRidge ? "" : "moves";
  drawScatter(stop, stop.fits[width], step);
  drawMarginal(stop, stop.fits[width], data.priors[width], step);
  fillTables(stop, step);
}

// So the sliders and the pictures come back together after the Back button.
function remember() {
  history.replaceState(Object.fromEntries(SLIDERS.map((id) => [id, byId(id).value])), "");
}

const own = data.stops.findIndex((stop) => stop.isOwnData);
const steps = Math.max(2, ...data.stops.map((stop) => stop.values.length)) - 1;
for (const [id, max, value] of [
  ["position", steps, Math.round(steps / 2)],
  ["size", data.stops.length - 1, own < 0 ? Math.floor(data.stops.length / 2) : own],
  ["width", data.widths.length - 1, data.usual],
]) {
  Object.assign(byId(id), { max, value: history.state?.[id] ?? value, oninput: draw, onchange: remember });
}
draw();
