// The view of any one image, above its nearest neighbours.

import { setting } from "./address.js";
import { card, statusOf } from "./cards.js";
import { $, nameOf, namesOf, redraw, say } from "./elements.js";
import { act, relabel, request, store, update } from "./store.js";
import * as viewer from "./viewer.js";

const NEIGHBOURS = 12;

let alike = { images: [] };
let readThen = 0;

export const image = () => (String(store.state.image?.index) === setting("image") ? store.state.image : null);
export const targets = () => (viewer.hasShown(image()) ? [image()] : []);
export const give = (images, label) => () => relabel(images, () => label, "browsed");

export async function load() {
  [alike, store.watched] = [{ images: [] }, ""];
  alike = await request(`images?like=${encodeURIComponent(setting("image"))}&count=${NEIGHBOURS + 1}`);
  store.watched = alike.query.index;
  readThen = (await update()).read;
}

const evidenceFor = ({ predicted }) => (setting("evidence") && nameOf(predicted) ? ` · the heat speaks for ${nameOf(predicted)}` : "");

export function render(state) {
  const shown = image();
  const [kind, text] = shown ? statusOf(shown) : [];
  viewer.show(shown, shown && (kind ? `${kind} ${text}` : "no label") + evidenceFor(shown), "", state.predicted_version);
  if (alike.lacks && state.read > readThen) {
    readThen = state.read;
    act(load);
  }
  // A test image is labelled with no hint of what the classifier would say.
  const others = (alike.lacks ? [] : alike.images)
    .filter(({ index }) => index !== shown?.index)
    .map((each) => (shown?.is_test ? { ...each, label: null, predicted: null } : each));
  say("#neighbours p", !alike.lacks ? "" : state.stage ? "They show once this image has been read." : "This image has no features.");
  redraw($("#neighbours .grid"), [others, namesOf(state), location.hash], () => others.slice(0, NEIGHBOURS).map((each) => card(each)));
}
