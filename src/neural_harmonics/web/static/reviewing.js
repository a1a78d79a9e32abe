// The audit's findings, for a person to judge.

import { link, setting, toLike } from "./address.js";
import { card } from "./cards.js";
import { $, button, element, nameOf, namesOf, number, once, redraw } from "./elements.js";
import { act, change, relabel, request, store } from "./store.js";

const AT_ONCE = 48;
const KINDS = {
  doubtful: ["Doubtful labels", "The other labels predict another class. None is doubted until there are 20.", doubt],
  copies: ["Near copies", "Each box is a set of images whose fine detail agrees.", set],
  outliers: ["Outliers", "These are far even from their nearest neighbours.", ({ images }) => card(images[0])],
};

const found = {};
// A doubt that is settled keeps its place, so that no other comes under the pointer.
const settled = new Map();
const stale = new Set();

const countOf = (kind) => Number(setting(kind)) || AT_ONCE;

async function fetchKind(kind) {
  found[kind] = await request(`findings/${kind}/${countOf(kind)}`);
  stale.delete(kind);
}

export async function load() {
  await Promise.all(Object.keys(KINDS).map(fetchKind));
  settled.clear();
}

function doubt({ images: [image] }) {
  const { index, label, likely } = image;
  const settle = (words, send) =>
    once(() => act(async () => settled.has(index) || settled.set(index, await send().then(() => words))));
  const correct = settle({ label: likely, is_confirmed: true }, () => relabel([image], () => likely, "confirmed"));
  const keep = settle({ isKept: true }, () => change({ keep: index, as: label }));
  const disabled = settled.has(index) || !nameOf(label) || !nameOf(likely);
  const extras = [
    button(`change ${index}`, { className: "fix", disabled, onclick: correct }, `Make it ${nameOf(likely) ?? "…"}`),
    button(`keep ${index}`, { className: "fix", disabled, onclick: keep }, settled.get(index)?.isKept ? "Kept" : "Keep"),
  ];
  return card({ ...image, ...settled.get(index) }, { extras });
}

function set({ size, images }) {
  const rest = size - images.length;
  const more = rest && element("a", { href: link(toLike(images[0].index)) }, `and ${number(rest)} more`);
  return element("div", {}, ...images.map((image) => card(image)), more);
}

function part(kind) {
  const [title, about, draw] = KINDS[kind];
  const { total, findings } = found[kind];
  if (total === null) {
    const why = store.state.stage ? "They are looked for once every image has been read." : "The images could not all be read.";
    return [element("h2", {}, title), element("p", {}, why)];
  }
  const left = total - findings.length;
  const more = { className: "more", href: link({ [kind]: countOf(kind) + AT_ONCE }) };
  return [
    element("h2", {}, `${title} (${number(total)})`),
    element("p", {}, about),
    element("div", { className: kind === "copies" ? "sets" : "grid" }, ...findings.map(draw)),
    left ? element("a", more, `Show ${Math.min(left, AT_ONCE)} more of the other ${number(left)}`) : "",
  ];
}

export function render(state) {
  for (const kind in found) {
    const hasCome = kind === "doubtful" ? state.doubts && !found[kind].total : state.has_findings && found[kind].total === null;
    if (hasCome && !stale.has(kind)) {
      stale.add(kind);
      act(() => fetchKind(kind));
    }
    redraw($(`#${kind}`), [found[kind], kind === "doubtful" && [...settled], namesOf(state), Boolean(state.stage), location.hash], () => part(kind));
  }
}
