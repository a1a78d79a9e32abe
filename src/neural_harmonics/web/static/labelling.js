// The view that offers one image at a time. It hides the prediction, which would sway the label.

import { $, card, element, redraw } from "./elements.js";
import { relabel, remember } from "./history.js";
import { post } from "./store.js";

const REASONS = {
  typical: "It stands for many images that no label covers yet.",
  doubtful: "The classifier is unsure of it, and of others like it.",
  random: "It was drawn at random.",
};
const MOST_RECENT = 8;

const recent = [];
let current = null;

export const currentIndex = () => current?.index;

export function reset() {
  current = null;
}

export async function give(label) {
  const image = current;
  if (!image) return;
  const done = { ...image, label };
  try {
    await relabel([{ index: image.index, label, was: null }], image.reason, () => {
      recent.splice(recent.indexOf(done), 1);
      current = image;
    });
  } catch (error) {
    if (error.isConflict) current = null;
    throw error;
  }
  recent.unshift(done);
  current = null;
}

export async function skip() {
  const image = current;
  if (!image) return;
  await post("skip", { index: image.index, skipped: true });
  remember(async () => {
    await post("skip", { index: image.index, skipped: false });
    current = image;
  });
  current = null;
}

export function render(state) {
  const isRandom = $("#random").checked;
  const queue = isRandom ? state.random : state.offered;
  // The image on show stays until it is dealt with, whatever is suggested meanwhile.
  current ??= queue.length ? { ...queue[0], reason: isRandom ? "random" : state.reason } : null;
  const picture = $("#picture");
  picture.hidden = !current;
  if (current && picture.dataset.index !== String(current.index)) {
    // The last image must not stay on show while keys already label this one.
    picture.removeAttribute("src");
    picture.src = `images/${current.index}/large`;
    picture.dataset.index = current.index;
    for (const { index } of queue.slice(1, 3)) new Image().src = `images/${index}/large`;
  }
  $("#caption").textContent = current ? `${current.id} · ${REASONS[current.reason]}` : "";
  $("#waiting").textContent = current ? "" : waiting(state);
  const shown = recent.slice(0, MOST_RECENT).filter(({ label }) => state.classes.some(({ name }) => name === label));
  redraw($("#recent"), shown, () => shown.map((image) => card(image, null, foresight(image))));
}

function foresight({ label, predicted }) {
  return predicted && element("small", {}, predicted === label ? "As predicted" : `Not ${predicted}`);
}

function waiting(state) {
  if (state.failure && !state.reason) return "The images could not be read.";
  if (!state.reason) return "The first images will show once a sample has been read.";
  if (state.random.length) return "Choosing the next images…";
  return "Nothing is left to offer. Browse shows every image.";
}
