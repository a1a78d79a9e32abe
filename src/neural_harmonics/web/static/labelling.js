// The view that offers one image at a time. It hides the prediction, which would sway the label.

import { pictureOf, setting } from "./address.js";
import { card } from "./cards.js";
import { $, element, nameOf, namesOf, redraw } from "./elements.js";
import { change, relabel, store, update } from "./store.js";
import * as viewer from "./viewer.js";

const REASONS = {
  novel: "It is new, and unlike the images that the saved classifier knows.",
  typical: "It stands for many images that no label covers yet.",
  doubtful: "The classifier is unsure of it, and of others like it.",
  random: "It was drawn at random.",
};

const foreseen = new Map();
const fetched = new Set();
let current = null;
let isRandom = false;

export const image = () => current;
export const targets = () => (viewer.hasShown(current) && !current.isAnswered ? [current] : []);
export const skippable = () => (viewer.hasFailed(current) && !current.isAnswered ? [current] : targets());

export async function load() {
  if (isRandom !== Boolean(setting("random"))) current = null;
  $("#random").checked = isRandom = Boolean(setting("random"));
  store.watched = current?.index ?? "";
  await update();
}

export function offerAgain(again) {
  current = again;
}

// These two are called at the key's press, and return the work that follows it.
export function give([shown], label) {
  foreseen.set(shown.index, shown.predicted);
  return answer(shown, () => relabel([shown], () => label, shown.reason));
}

export function skip([shown]) {
  return answer(shown, () => change({ skip: shown.index, reason: shown.reason }));
}

function answer(shown, send) {
  shown.isAnswered = true;
  return async () => {
    try {
      await send();
      if (current === shown) current = null;
    } finally {
      shown.isAnswered = false;
    }
  };
}

export function render(state) {
  const queue = isRandom ? state.random : state.offered;
  // The image on show stays until it is dealt with, whatever is suggested meanwhile.
  if (state.image?.index === current?.index && state.image?.label !== null) current = null;
  current ??= queue.length ? { ...queue[0], reason: isRandom ? "random" : state.reason } : null;
  store.watched = current?.index ?? "";
  viewer.show(current, REASONS[current?.reason], state.why_none);
  for (const src of queue.map(({ index }) => pictureOf(index, "large"))) {
    if (!fetched.has(src)) fetched.add(element("img", { src }).getAttribute("src"));
  }
  redraw($("#recent"), [state.recent.map(({ index, label }) => [index, label]), namesOf(state), location.hash], () =>
    state.recent.map((each) => card(each, { extras: [foresight(each)] })),
  );
}

function foresight({ index, label }) {
  const predicted = foreseen.get(index);
  return nameOf(predicted) && element("small", {}, predicted === label ? "As predicted" : `Not ${nameOf(predicted)}`);
}
