// The view of all the images. It is fetched again only when asked, so that it never moves under a hand.

import { go, query, setting } from "./address.js";
import { card } from "./cards.js";
import { $, counted, fill, nameOf, namesOf, number, redraw, say } from "./elements.js";
import { act, relabel, request, store } from "./store.js";

const PAGE_SIZE = 60;
const LACKS = {
  predictions: "There are no predictions until two classes have a label on an image that has been read.",
  novelty: "Novelty is worked out once every image has been read.",
  likeness: "That image has not been read, so its likeness is not known.",
};

const filters = $("#filters").elements;
const stored = JSON.parse(sessionStorage.getItem(location.pathname)) ?? {};
// Each selected image, as it was last shown. One `isSwept` if the predictions may have chosen it.
const selected = new Map(stored.selected);
let selectedUnder = stored.under;
let page = { total: 0, images: [] };
let progressThen = "";

const start = () => Number(setting("start"));
const progress = (state) => `${state.read} ${state.predicted_version === null} ${state.has_findings}`;
const elsewhere = () => selected.size - page.images.filter(({ index }) => selected.has(index)).length;
const confirmable = () => targets().filter(({ label, predicted }) => label === null && nameOf(predicted));

export const targets = () => [...selected.values()];

export async function load() {
  const asked = query("only", "label", "predicted", "novelty", "order", "like", "start");
  if (setting("confidence")) setting("confidence").split("-").forEach((end, place) => asked.set(place ? "most" : "least", end));
  // What other filters picked out would be on no page, and would be labelled unseen.
  const under = `${query("only", "label", "predicted", "novelty", "confidence")}`;
  if (under !== selectedUnder) selected.clear();
  selectedUnder = under;
  progressThen = progress(store.state);
  page = await request(`images?${asked}`);
  for (const image of page.images) if (selected.has(image.index)) Object.assign(selected.get(image.index), image);
  if (start() && !page.images.length) go({ start: PAGE_SIZE * Math.max(0, Math.ceil(page.total / PAGE_SIZE) - 1) });
}

export function give(images, label) {
  const slot = store.state.classes.find(({ name }) => name === label)?.slot ?? label;
  const own = images.filter((image) => image.label !== null && image.label !== slot && !image.is_confirmed).length;
  if (own > 1 && !confirm(`This replaces ${own} of your own labels. Go on?`)) return () => {};
  if (elsewhere() && !confirm(`This also changes ${counted(elsewhere(), "selected image")} on other pages. Go on?`)) return () => {};
  // To give the predicted class to what the predictions picked out is to confirm them.
  const agreed = images.filter(({ isSwept, predicted }) => isSwept && predicted === slot && slot !== null).length;
  return () => send(images, () => label, 2 * agreed > images.length ? "confirmed" : "browsed");
}

async function send(images, labelOf, reason) {
  try {
    await relabel(images, labelOf, reason);
    for (const { index } of images) selected.delete(index);
    if (reason === "confirmed") store.notice = "These count as confirmed predictions, which teach the classifier and are never scored.";
  } catch (error) {
    if (error.isConflict) selected.clear();
    throw error;
  } finally {
    await load();
  }
}

// Only a picture that has loaded can be selected.
function select(place, isSwept) {
  const image = page.images[place];
  if (!image.is_test && $("#grid").children[place].querySelector("img")?.naturalWidth) selected.set(image.index, { ...image, isSwept });
}

function toggle(place) {
  act(() => selected.delete(page.images[place].index) || select(place, Boolean(setting("predicted"))));
}

export function render(state) {
  for (const name of ["label", "predicted"]) fill(filters[name], [["", "Any"], ...namesOf(state)]);
  for (const each of filters) if (each.shown !== location.hash + each.signature) Object.assign(each, { value: setting(each.name), shown: location.hash + each.signature });
  filters.order.disabled = Boolean(page.query);
  if ((page.lacks || !page.total) && progress(state) !== progressThen) {
    progressThen = progress(state);
    act(load);
  }
  const range = `${number(start() + 1)}–${number(start() + page.images.length)} of ${counted(page.total, "image")}`;
  const unread = state.read < state.images ? ` Only ${number(state.read)} have been read, and can have a prediction.` : "";
  const found = page.total ? `${range}${page.query ? `, most like ${page.query.id} first` : ""}.` : "No image passes these filters.";
  say("#found", `${found} ${LACKS[page.lacks] ?? unread}`.trim());
  $("#unlike").disabled = !page.query;
  $("#previous").disabled = !start();
  $("#next").disabled = start() + PAGE_SIZE >= page.total;
  $("#unselect").disabled = !selected.size;
  say("#confirm", `Confirm ${counted(confirmable().length, "prediction")}`);
  $("#confirm").disabled = !confirmable().length;
  say("#selection", `${number(selected.size)} selected${elsewhere() ? `, ${number(elsewhere())} of them on other pages` : ""}`);
  redraw($("#grid"), [page, namesOf(state), location.hash], () =>
    page.images.map((image, place) => card(image, { select: !image.is_test && (() => toggle(place)), mark: image.index === page.query?.index && "query" })),
  );
  page.images.forEach(({ index, is_test }, place) => {
    if (!is_test) $("#grid").children[place].firstChild.ariaPressed = selected.has(index);
  });
  sessionStorage.setItem(location.pathname, JSON.stringify({ selected: [...selected], under: selectedUnder }));
}

$("#filters").onchange = ({ target }) => go({ [target.name]: target.value, start: "" });
$("#previous").onclick = () => go({ start: Math.max(0, start() - PAGE_SIZE) });
$("#next").onclick = () => go({ start: start() + PAGE_SIZE });
$("#unlike").onclick = () => go({ like: "", start: "" });
$("#confirm").onclick = () => act(() => send(confirmable(), ({ predicted }) => predicted, "confirmed"));
$("#select").onclick = () => act(() => page.images.forEach((_, place) => select(place, true)));
$("#unselect").onclick = () => act(() => selected.clear());
