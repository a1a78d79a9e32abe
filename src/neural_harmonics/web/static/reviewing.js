// The audit's findings, for a person to judge.

import { $, button, card, element, number, once, redraw } from "./elements.js";
import { relabel } from "./history.js";
import { act, request } from "./store.js";

const kept = new Set();
let findings = null;

export async function load() {
  findings = await request("findings");
}

function doubtful(image) {
  const { index, label, likely } = image;
  const correct = async () => {
    await relabel([{ index, label: likely, was: label }], "browsed");
    await load();
  };
  return card(
    image,
    null,
    button(`change ${index}`, { className: "fix", onclick: once(() => act(correct)) }, `Make it ${likely}`),
    button(`keep ${index}`, { className: "fix", onclick: once(() => act(() => kept.add(index))) }, "Keep"),
  );
}

function named(image) {
  const isSaid = !image.split || image.id.includes(image.split);
  return card(image, null, element("small", {}, isSaid ? image.id : `${image.id} (${image.split})`));
}

function part(title, key, about, className, items) {
  const count = findings.counts[key];
  const isPending = key !== "doubtful" && !findings.is_complete;
  const rest = count > findings[key].length ? ` These are the first ${findings[key].length}.` : "";
  return [
    element("h2", {}, isPending ? title : `${title} (${number(count)})`),
    element("p", {}, isPending ? "They are looked for once every image has been read." : about + rest),
    element("div", { className }, ...items),
  ];
}

export function render() {
  if (!findings) return;
  const open = findings.doubtful.filter(({ index }) => !kept.has(index));
  const sets = () => findings.copies.map((images) => element("div", {}, ...images.map(named)));
  redraw($("#review"), [findings, open], () => [
    ...part("Doubtful labels", "doubtful", "The other labels predict another class. Judging takes 20 labels.", "grid", open.map(doubtful)),
    ...part("Near copies", "copies", "Each box is a set of images whose fine detail agrees.", "sets", sets()),
    ...part("Outliers", "outliers", "These are far even from their nearest neighbours.", "grid", findings.outliers.map(named)),
  ]);
}
