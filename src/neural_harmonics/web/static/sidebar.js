// The score, the sizes of the classes, and the map.

import { $, button, colourOf, coloured, counted, element, number, percent, redraw, showLike } from "./elements.js";
import { rename } from "./history.js";
import { act, request } from "./store.js";

// Below this share of changed predictions, labels have stopped helping.
const SETTLED = 0.02;
const MARGIN = 12;

const canvas = $("#map");
let points = [];
let drawn = "";

export function render(state) {
  renderScore(state);
  renderClasses(state.classes);
  renderMap(state);
}

function renderScore({ score, change }) {
  const accuracy = score?.accuracy;
  $("#interval").hidden = !accuracy;
  redraw($("#accuracy"), [score], () => {
    if (!accuracy) return ["It shows once there are two classes, and one has two labels."];
    const { value, low, high } = accuracy;
    Object.assign($("#interval i").style, { left: percent(low), width: percent(high - low) });
    $("#interval b").style.left = percent(value);
    const caution = score.neighbouring_tiles ? " Neighbouring tiles flatter it." : "";
    return [element("b", {}, percent(value)), `95% interval ${percent(low)} to ${percent(high)}, from ${counted(score.labels, "label")}.${caution}`];
  });
  const isSettled = Boolean(change) && change.share < SETTLED;
  $("#advice").className = isSettled ? "settled" : "";
  $("#advice").textContent = change
    ? `The last ${change.labels} labels changed ${(100 * change.share).toFixed(1)}% of the predictions, so more ` +
      (isSettled ? "have stopped helping." : "still help.")
    : "";
}

function renderClasses(classes) {
  $("#no-classes").hidden = classes.length > 0;
  $("#classes").hidden = !classes.length;
  const most = Math.max(1, ...classes.map(({ predicted }) => predicted));
  redraw($("#classes tbody"), classes, () =>
    classes.map(({ name, labelled, predicted }) => {
      const title = coloured(button(name, { title: `Rename ${name}`, onclick: () => askForName(name) }, name), name);
      title.style.setProperty("--share", percent(predicted / most));
      const cells = [title, number(labelled), predicted ? number(predicted) : "–"];
      return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
    }),
  );
}

function askForName(was) {
  const name = prompt(`Rename ${was} to`, was)?.trim().replace(/\s+/g, " ");
  if (name && name !== was) act(() => rename(was, name));
}

async function renderMap(state) {
  canvas.hidden = !state.has_map;
  const absent = state.stage ? "It is being drawn." : "There is no map of so few images.";
  $("#map-note").textContent = state.has_map ? "Like images lie together. Large dots are your labels. Click for the images there." : state.failure ? "" : absent;
  const version = `${state.version} ${state.predicted_version}`;
  if (!state.has_map || version === drawn) return;
  drawn = version;
  points = (await request("map").catch(() => ({ points }))).points;
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 3 });
  for (const isLabelled of [false, true]) {
    context.globalAlpha = isLabelled ? 1 : 0.55;
    for (const point of points.filter(({ label }) => Boolean(label) === isLabelled)) {
      context.fillStyle = colourOf(point.label ?? point.predicted);
      context.beginPath();
      context.arc(...placeOf(point), isLabelled ? 7 : 4, 0, 2 * Math.PI);
      if (isLabelled) context.stroke();
      context.fill();
    }
  }
}

function placeOf({ x, y }) {
  return [MARGIN + x * (canvas.width - 2 * MARGIN), MARGIN + y * (canvas.height - 2 * MARGIN)];
}

canvas.onclick = ({ offsetX, offsetY }) => {
  const scale = canvas.width / canvas.clientWidth;
  const distance = (point) => Math.hypot(placeOf(point)[0] - scale * offsetX, placeOf(point)[1] - scale * offsetY);
  if (points.length) showLike(points.reduce((a, b) => (distance(a) <= distance(b) ? a : b)).index);
};
