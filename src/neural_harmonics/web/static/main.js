// What the views share: the header, the messages, the buttons that give labels, and the keys.

import * as browsing from "./browsing.js";
import { $, button, coloured, counted, element, number, once, redraw, showLike } from "./elements.js";
import { canUndo, undo } from "./history.js";
import * as labelling from "./labelling.js";
import * as reviewing from "./reviewing.js";
import * as sidebar from "./sidebar.js";
import { act, poll, post, store, subscribe } from "./store.js";

// N, S, U and L have other jobs.
const KEYS = "1234567890qwertyiopadfghjkzxcvbm";
const VIEWS = { label: labelling, browse: browsing, review: reviewing };

let view = "label";
let hadFindings = false;
let restoredBefore = null;

function show(name) {
  act(async () => {
    await VIEWS[name].load?.();
    view = name;
  });
}

function give(label) {
  act(() => VIEWS[view].give?.(label));
}

function say(selector, text) {
  $(selector).hidden = !text;
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

function renderMessages({ failure, restored, saving, stage, version }) {
  const saved = saving.state === "saved" && saving.version === version ? saving.lines : [];
  if (restored > (restoredBefore ?? restored)) {
    store.notice = `An older copy was saved over the table, so ${counted(restored - restoredBefore, "label")} made here had to be put back.`;
  }
  restoredBefore = restored;
  say("#failure", store.error || failure || (saving.state === "failed" ? `The classifier was not saved. ${saving.lines[0]}` : ""));
  say("#notice", [...saved, store.notice].filter(Boolean).join("\n"));
  const [activity, done, total] = saving.state === "saving" ? ["Saving the classifier"] : (stage ?? []);
  $("#stage").hidden = !activity || store.isLost;
  $("#stage span").textContent = total ? `${activity}: ${number(done)} of ${number(total)}` : activity;
  if (total) $("#stage progress").value = done / total;
  else $("#stage progress").removeAttribute("value");
}

function renderActions({ classes }) {
  const names = classes.map(({ name }) => name);
  const hasImage = view === "label" ? labelling.currentIndex() !== undefined : browsing.hasSelection();
  redraw($("#choices"), names, () =>
    names.map((name, place) => {
      const key = KEYS[place] && element("kbd", {}, KEYS[place].toUpperCase());
      return coloured(button(name, { onclick: once(() => give(name)) }, key, " ", name), name);
    }),
  );
  for (const each of [...$("#choices").children, $("#skip"), $("#like"), $("#clear")]) each.disabled = !hasImage;
  for (const each of [$("#skip"), $("#like"), $("#recent")]) each.hidden = view !== "label";
  for (const each of [$("#choices"), $("#naming")]) each.hidden = view === "review";
  $("#clear").hidden = view !== "browse";
  $("#undo").disabled = !canUndo();
}

subscribe((state) => {
  document.body.dataset.view = view;
  for (const name in VIEWS) {
    $(`#${name}`).hidden = name !== view;
    $(`nav [data-view="${name}"]`).ariaCurrent = name === view;
  }
  $("#tally").textContent = `${number(state.labelled)} of ${counted(state.images, "image")} labelled`;
  $("#save").disabled = state.saving.state === "saving" || state.classes.filter((each) => each.labelled).length < 2;
  VIEWS[view].render(state);
  renderActions(state);
  renderMessages(state);
  sidebar.render(state);
  if (view === "review" && state.has_findings && !hadFindings) show("review");
  hadFindings = state.has_findings;
});

for (const name in VIEWS) $(`nav [data-view="${name}"]`).onclick = () => show(name);
$("#save").onclick = () => act(() => post("save", {}));
$("#skip").onclick = once(() => act(labelling.skip));
$("#clear").onclick = () => give(null);
$("#like").onclick = () => showLike(labelling.currentIndex());
$("#random").onchange = () => act(labelling.reset);
$("#undo").onclick = () =>
  act(async () => {
    await undo();
    store.notice = "The last change was undone.";
    await VIEWS[view].load?.();
  });
$("#naming").onsubmit = (event) => {
  event.preventDefault();
  const field = event.target.elements.name;
  const name = field.value.trim().replace(/\s+/g, " ").normalize();
  field.value = "";
  document.activeElement.blur();
  act(async () => {
    await post("classes", { name }).catch((error) => {
      field.value = name;
      throw error;
    });
    await VIEWS[view].give(name);
  });
};
document.addEventListener("like", ({ detail }) => {
  browsing.sortByLikeness(detail);
  show("browse");
  scrollTo(0, 0);
});
document.addEventListener("keydown", (event) => {
  const { altKey, ctrlKey, metaKey, repeat, target } = event;
  // On some keyboards the row of digits gives other characters.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  if (key === "escape") return target.blur();
  const hasModifier = ctrlKey || metaKey;
  const isTyping = target.matches("input:not([type=checkbox]), select");
  if (repeat || altKey || (hasModifier ? key !== "s" : isTyping)) return;
  const choice = key.length === 1 && store.state?.classes[KEYS.indexOf(key)];
  const shortcuts = { n: "#naming input", s: hasModifier ? "#save" : "#skip", u: "#undo", l: "#like" };
  if (!choice && !shortcuts[key]) return;
  event.preventDefault();
  if (choice) give(choice.name);
  else if (key === "n") $(shortcuts.n).focus();
  else if (!$(shortcuts[key]).hidden) $(shortcuts[key]).click();
});

poll();
