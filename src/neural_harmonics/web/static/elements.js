// Small pieces of the page. Users' names only ever become text nodes and attribute values.

import { store } from "./store.js";

// White text has a contrast of 4.5 or more on each, and on the hues that follow them.
const COLOURS = ["#1f5fc4", "#b44a00", "#0b7350", "#c2255c", "#6741c9", "#7d6000", "#08708a", "#7c4a3f", "#4a7008", "#343a40"];

export const $ = (selector) => document.querySelector(selector);
export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const nameOf = (slot) => store.state.classes.find((each) => each.slot === slot)?.name;
export const namesOf = ({ classes }) => classes.map(({ slot, name }) => [slot, name]);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function say(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

export function colourOf(slot) {
  return slot === null ? "#b9bfc9" : (COLOURS[slot] ?? `hsl(${(slot * 137.5) % 360} 60% 28%)`);
}

export function coloured(made, slot) {
  made.style.setProperty("--colour", colourOf(slot));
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

// The options are pairs of a value and its text.
export function fill(select, options) {
  redraw(select, options, () => options.map(([value, text]) => element("option", { value }, text)));
}

// For a button after which another image takes its place. Neither a double click nor a later Enter
// may act on that one.
export function once(action) {
  return ({ detail, currentTarget }) => {
    if (detail) currentTarget.blur();
    if (detail < 2) action();
  };
}
