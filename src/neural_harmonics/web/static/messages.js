// What the page has to say. Each line has a place of its own, so that no control moves for it.

import { $, counted, number, say } from "./elements.js";
import { store } from "./store.js";

let restoredBefore = null;

export function render({ failure, images, labelled, last, restored, saving, stage, version }) {
  if (restored > (restoredBefore ?? restored)) {
    store.notice = `An older copy was saved over the table, so ${counted(restored - restoredBefore, "label")} made here had to be put back.`;
  }
  restoredBefore = restored;
  const since = saving.version === version ? "Saved." : "Saved before your latest changes.";
  say("#failure", store.error || failure || (saving.state === "failed" ? `The classifier was not saved. ${saving.lines[0]}` : ""));
  say("#notice", store.notice);
  say("#saved", saving.state === "saved" ? [since, ...saving.lines].join(" ") : "");
  say("#last", last ? `Undo takes back ${last}.` : "");
  say("#tally", `${number(labelled)} of ${counted(images, "image")} labelled`);
  const [activity = "", done, total] = store.isLost ? [] : saving.state === "saving" ? ["Saving the classifier"] : (stage ?? []);
  say("#stage span", total ? `${activity}: ${number(done)} of ${number(total)}` : activity);
  $("#stage progress").hidden = !activity;
  if (total) $("#stage progress").value = done / total;
  else $("#stage progress").removeAttribute("value");
}
