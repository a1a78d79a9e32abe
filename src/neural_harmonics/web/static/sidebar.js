// The score and the map.

import { go, toLike } from "./address.js";
import { $, colourOf, counted, element, percent, redraw, say } from "./elements.js";
import { request } from "./store.js";

// Below this share of changed predictions, labels have stopped helping.
const SETTLED = 0.02;
const MARGIN = 12;

const canvas = $("#map");
let points = [];
let drawn = "";

export function render(state) {
  renderScore(state);
  renderMap(state);
}

function renderScore({ score, change, confirmed, version, scored_version, labelled, stage }) {
  const isStale = labelled > 0 && scored_version !== version;
  say("#updating", isStale && score ? "updating" : "");
  const absent = isStale && stage && scored_version === null ? "It shows once a sample of the images has been read." : "It shows once two classes have a few labels.";
  redraw($("#accuracy"), [score, absent], () => (score ? [element("b", {}, score.figure), score.basis] : [absent]));
  $("#interval").classList.toggle("empty", !score);
  if (score) {
    const { value, low, high } = score.accuracy;
    Object.assign($("#interval i").style, { left: percent(low), width: percent(high - low) });
    $("#interval b").style.left = percent(value);
  }
  const isSettled = Boolean(change) && change.share < SETTLED;
  $("#advice").className = isSettled ? "settled" : "";
  const outlook = isSettled ? "have stopped helping" : "still help";
  const trend = change && `The last ${change.labels} labels changed ${(100 * change.share).toFixed(1)}% of the predictions, so more ${outlook}.`;
  say("#advice", [trend, confirmed && `The score leaves out ${counted(confirmed, "confirmed prediction")}.`].filter(Boolean).join(" "));
}

async function renderMap(state) {
  const absent = state.stage ? "It is drawn once a sample of the images has been read." : "There is no map of so few images.";
  say("#map-note", state.has_map ? "Like images lie together. Large dots are your labels. Click for the images there." : state.failure ? "" : absent);
  const version = `${state.version} ${state.predicted_version}`;
  if (!state.has_map || version === drawn) return;
  drawn = version;
  points = await request("map").catch(() => points);
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 3 });
  for (const isLabelled of [false, true]) {
    context.globalAlpha = isLabelled ? 1 : 0.55;
    for (const point of points.filter(({ label }) => (label !== null) === isLabelled)) {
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
  if (points.length) go(toLike(points.reduce((a, b) => (distance(a) <= distance(b) ? a : b)).index));
};
$("#random").onchange = ({ target }) => go({ random: target.checked ? 1 : "" });
