// Small pieces of the page. Users' names only ever become text nodes and attribute values.

import { store } from "./store.js";

const COLOURS = ["#2a6fdb", "#d9600a", "#12855f", "#d6336c", "#7a5bd6", "#967400", "#0f89a8", "#8c564b", "#5c8a0d", "#343a40"];

export const $ = (selector) => document.querySelector(selector);
export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function colourOf(name) {
  const place = store.state.classes.findIndex((each) => each.name === name);
  return place < 0 ? "#b9bfc9" : (COLOURS[place] ?? `hsl(${(place * 137.5) % 360} 55% 40%)`);
}

export function coloured(made, name) {
  made.style.setProperty("--colour", colourOf(name));
  return made;
}

// Rebuilding what has not changed would lose the focus, and a click that is under way.
export function redraw(container, facts, build) {
  const signature = JSON.stringify(facts);
  if (container.signature === signature) return;
  const focused = container.contains(document.activeElement) && document.activeElement.dataset.key;
  container.signature = signature;
  container.replaceChildren(...build());
  if (focused) [...container.querySelectorAll("[data-key]")].find((each) => each.dataset.key === focused)?.focus();
}

export function button(key, properties, ...children) {
  const made = element("button", { type: "button", ...properties }, ...children);
  made.dataset.key = key;
  return made;
}

// For a button after which another image takes its place. Neither a double click nor a later Enter
// may act on that one.
export function once(action) {
  return ({ detail, currentTarget }) => {
    if (detail) currentTarget.blur();
    if (detail < 2) action();
  };
}

export function showLike(index) {
  document.dispatchEvent(new CustomEvent("like", { detail: index }));
}

export function card(image, onclick, ...extras) {
  const { index, id, label, predicted } = image;
  const picture = element("img", { src: `images/${index}/small`, alt: id, loading: "lazy" });
  // Until there is a score, nothing has calibrated the confidence.
  const guess = predicted && store.state.score?.accuracy ? `${percent(image.confidence)} ${predicted}` : predicted;
  const chip = label
    ? element("span", { className: "chip", title: `Labelled ${label}` }, label)
    : guess && element("span", { className: "chip predicted", title: `Predicted: ${guess}` }, guess);
  const alike = { className: "alike", title: "Show images like it", ariaLabel: `Images like ${id}` };
  return element(
    "div",
    { className: "card" },
    button(`pick ${index}`, { className: "pick", title: id, onclick: onclick ?? (() => showLike(index)) }, picture),
    onclick && button(`like ${index}`, { ...alike, onclick: () => showLike(index) }, "≈"),
    chip && coloured(chip, label ?? predicted),
    ...extras,
  );
}
