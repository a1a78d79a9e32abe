// The view of all the images. It is fetched again only when asked, so that it never moves under a hand.

import { $, card, counted, element, number, redraw } from "./elements.js";
import { relabel } from "./history.js";
import { act, request } from "./store.js";

const PAGE_SIZE = 60;

const filters = $("#filters").elements;
const selected = new Set();
let page = { total: 0, images: [] };
let like = null;
let start = 0;

const chosen = () => page.images.filter(({ index }) => selected.has(index));
const confirmable = () => chosen().filter(({ label, predicted }) => !label && predicted);

export const hasSelection = () => selected.size > 0;

export async function load(first = start) {
  const query = new URLSearchParams({ start: first, order: filters.order.value, novelty: filters.novelty.value });
  if (filters.label.value) query.set(...JSON.parse(filters.label.value));
  if (filters.predicted.value) query.set("predicted", filters.predicted.value);
  if (filters.confidence.value) {
    const [least, most] = filters.confidence.value.split(" ");
    query.set("least", least);
    query.set("most", most);
  }
  if (like !== null) query.set("like", like);
  page = await request(`images?${query}`);
  start = first;
  selected.clear();
  if (start && !page.images.length) await load(Math.max(0, start - PAGE_SIZE));
}

export function sortByLikeness(index) {
  $("#filters").reset();
  like = index;
  start = 0;
}

export function give(label) {
  const others = chosen().filter((image) => image.label && image.label !== label).length;
  if (others > 1 && !confirm(`This replaces ${others} of your own labels. Go on?`)) return;
  return change(chosen(), () => label, "browsed");
}

async function change(images, labelOf, reason) {
  if (!images.length) return;
  try {
    await relabel(images.map((image) => ({ index: image.index, label: labelOf(image), was: image.label })), reason);
  } catch (error) {
    if (error.isConflict) await load();
    throw error;
  }
  await load();
}

function toggle(index) {
  act(() => selected.delete(index) || selected.add(index));
}

function fill(select, options) {
  const value = select.value;
  redraw(select, options, () => options.map(([text, own]) => element("option", { value: own }, text)));
  if (select.value !== value) select.value = options.some(([, own]) => own === value) ? value : "";
}

export function render(state) {
  const names = state.classes.map(({ name }) => name);
  const labels = [["Unlabelled", ["labelled", "false"]], ["Labelled", ["labelled", "true"]], ...names.map((name) => [name, ["label", name]])];
  fill(filters.label, [["Any", ""], ...labels.map(([text, pair]) => [text, JSON.stringify(pair)])]);
  fill(filters.predicted, [["Any", ""], ...names.map((name) => [name, name])]);
  filters.order.disabled = like !== null;
  const range = `${number(start + 1)}–${number(start + page.images.length)} of ${counted(page.total, "image")}`;
  const unread = state.stage && state.read < state.images ? " read so far" : "";
  $("#found").textContent = page.total ? range + unread : "No image passes these filters.";
  $("#unlike").hidden = like === null;
  $("#previous").disabled = !start;
  $("#next").disabled = start + PAGE_SIZE >= page.total;
  $("#select").textContent = selected.size ? "Select none" : "Select all";
  $("#confirm").textContent = `Confirm ${counted(confirmable().length, "prediction")}`;
  $("#confirm").disabled = !confirmable().length;
  redraw($("#grid"), [page, names], () => page.images.map((image) => card(image, () => toggle(image.index))));
  page.images.forEach(({ index }, place) => {
    $("#grid").children[place].firstChild.ariaPressed = selected.has(index);
  });
}

$("#filters").onchange = () => act(() => load(0));
$("#previous").onclick = () => act(() => load(Math.max(0, start - PAGE_SIZE)));
$("#next").onclick = () => act(() => load(start + PAGE_SIZE));
$("#confirm").onclick = () => act(() => change(confirmable(), ({ predicted }) => predicted, "confirmed"));
$("#select").onclick = () => act(() => (selected.size ? selected.clear() : page.images.forEach(({ index }) => selected.add(index))));
$("#unlike").onclick = () => {
  like = null;
  act(() => load(0));
};
