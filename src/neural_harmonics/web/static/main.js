// What the views share: the way between them, the buttons that give labels, and the keys.
//
// A view has `load` and `render`. If it takes labels, `targets` gives the images that a key would
// label at this moment, and `give` returns the work of labelling them.

import { go, setting, toLike } from "./address.js";
import * as browsing from "./browsing.js";
import * as classes from "./classes.js";
import { $, button, coloured, element, namesOf, once, redraw } from "./elements.js";
import * as inspecting from "./inspecting.js";
import * as labelling from "./labelling.js";
import * as messages from "./messages.js";
import * as reviewing from "./reviewing.js";
import * as sidebar from "./sidebar.js";
import { act, change, poll, store, subscribe, update } from "./store.js";
import * as viewer from "./viewer.js";

const VIEWS = new Map(Object.entries({ label: labelling, browse: browsing, review: reviewing, image: inspecting }));
const SHORTCUTS = { s: "#skip", u: "#undo", l: "#like", "+": "#zoom-in", "=": "#zoom-in", "-": "#zoom-out" };

const scrolls = new Map();
let viewName = "label";
let view = null;

const targets = () => view?.targets?.() ?? [];

function open({ oldURL } = {}) {
  scrolls.set(oldURL, scrollY);
  act(async () => {
    const before = viewName;
    const name = VIEWS.has(setting("view")) ? setting("view") : "label";
    store.watched = "";
    viewer.loadLook();
    if (!store.state) await update();
    try {
      await VIEWS.get(name).load();
    } finally {
      [viewName, view] = [name, VIEWS.get(name)];
    }
    const top = scrolls.get(location.href) ?? (name === "review" && before === name ? scrollY : 0);
    requestAnimationFrame(() => scrollTo(0, top));
  });
}

function give(label) {
  if (targets().length) act(view.give(targets(), label));
}

function renderActions(state) {
  const slots = Array.from({ length: Math.max(-1, ...state.classes.map(({ slot }) => slot)) + 1 });
  // A class that is gone leaves a gap, so that the others stay where they were.
  redraw($("#choices"), namesOf(state), () =>
    slots.map((_, place) => {
      const { name, key } = state.classes.find(({ slot }) => slot === place) ?? {};
      if (!name) return element("span");
      const badge = key && element("kbd", {}, key.toUpperCase());
      return coloured(button(place, { title: name, onclick: once(() => give(place)) }, badge, " ", name), place);
    }),
  );
  // To disable them between two images would take the focus away.
  for (const each of document.querySelectorAll("#choices button, #clear")) each.ariaDisabled = !targets().length;
  $("#skip").ariaDisabled = !view.skippable?.().length;
  $("#actions").classList.toggle("idle", !(view.image?.() || targets().length));
  $("#like").disabled = !view.image?.();
  $("#undo").disabled = !state.last;
  $("#save").disabled = state.saving.state === "saving" || state.classes.filter((each) => each.labelled).length < 2;
}

subscribe((state) => {
  messages.render(state);
  if (!view) return;
  for (const each of document.querySelectorAll("[data-in]")) each.hidden = !each.dataset.in.split(" ").includes(viewName);
  for (const each of $("nav").children) each.ariaCurrent = each.dataset.view === viewName;
  if (!view.image) viewer.show(null);
  view.render(state);
  renderActions(state);
  classes.render(state);
  sidebar.render(state);
});

for (const each of $("nav").children) each.onclick = () => go({ view: each.dataset.view, image: "" });
classes.onChange(() => view.load());
$("#save").onclick = () => act(() => update("save", {}));
$("#skip").onclick = once(() => labelling.skippable().length && act(labelling.skip(labelling.skippable())));
$("#clear").onclick = () => give(null);
$("#like").onclick = () => go(toLike(view.image().index));
$("#undo").onclick = () =>
  act(async () => {
    const { undone, again } = await update("undo", {});
    store.notice = `Took back ${undone}.`;
    if (again) labelling.offerAgain(again);
    await view.load();
  });
$("#naming").onsubmit = (event) => {
  event.preventDefault();
  const field = event.target.elements.name;
  const name = field.value;
  const work = targets().length ? view.give(targets(), name) : () => change({ add: name });
  field.focus(); // A name that is refused is still being typed, so its keys are no shortcuts.
  act(async () => {
    await work();
    field.value = "";
    field.blur();
  });
};
document.addEventListener("keydown", (event) => {
  const { altKey, ctrlKey, metaKey, repeat, target } = event;
  // On some keyboards the row of digits gives other characters.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  if ($("#class").open || !view) return;
  if (key === "escape") return target.blur();
  const hasModifier = ctrlKey || metaKey;
  const isTyping = target.matches("input:not([type=checkbox]), select");
  if (repeat || altKey || (hasModifier ? key !== "s" : isTyping)) return;
  const choice = store.state.classes.find((each) => each.key === key);
  const control = $(hasModifier ? "#save" : SHORTCUTS[key]);
  if (!choice && !control && key !== "n") return;
  event.preventDefault();
  if (choice) give(choice.slot);
  else if (key === "n") $("#naming input").focus();
  else if (!control.closest("[hidden]")) control.click();
});

history.scrollRestoration = "manual";
addEventListener("hashchange", open);
open();
poll();
