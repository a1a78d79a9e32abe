// The list of classes, and the dialog in which one is renamed, merged or removed.

import { $, button, coloured, counted, element, fill, namesOf, number, percent, redraw, say } from "./elements.js";
import { act, change, store } from "./store.js";

const dialog = $("#class");
let slot = null;
let afterChange = () => {};

export function onChange(listener) {
  afterChange = listener;
}

export function render({ classes }) {
  $("#no-classes").hidden = classes.length > 0;
  $("#classes").hidden = !classes.length;
  const body = $("#classes tbody");
  const most = Math.max(1, ...classes.map(({ predicted }) => predicted));
  redraw(body, namesOf({ classes }), () =>
    classes.map((each) => {
      const title = button(each.slot, { title: `Rename, merge or remove ${each.name}`, onclick: () => open(each.slot) }, each.name);
      return element("tr", {}, ...[coloured(title, each.slot), "", ""].map((cell) => element("td", {}, cell)));
    }),
  );
  classes.forEach(({ labelled, predicted }, place) => {
    const [title, ...counts] = body.rows[place].cells;
    title.style.setProperty("--share", percent(predicted / most));
    [counts[0].textContent, counts[1].textContent] = [number(labelled), predicted ? number(predicted) : "–"];
  });
}

function open(chosen) {
  const { name, labelled } = store.state.classes.find((each) => each.slot === chosen);
  const others = namesOf(store.state).filter(([other]) => other !== chosen);
  slot = chosen;
  say("#class h2", name);
  say("#refusal", "");
  say("#remove", labelled ? `Remove it, and its ${counted(labelled, "label")}` : "Remove it");
  $("#renaming input").value = name;
  fill($("#merging select"), [["", "Choose a class"], ...others]);
  $("#merging select").value = "";
  dialog.showModal();
  $("#renaming input").select();
}

function submit(body) {
  act(async () => {
    try {
      await change(body);
    } catch (error) {
      return say("#refusal", error.message);
    }
    dialog.close();
    document.activeElement.blur();
    await afterChange();
  });
  return false; // The form must not be sent.
}

$("#renaming").onsubmit = () => submit({ rename: slot, to: $("#renaming input").value });
$("#merging").onsubmit = () => submit({ merge: slot, into: Number($("#merging select").value) });
$("#remove").onclick = () => submit({ remove: slot });
$("#close").onclick = () => dialog.close();
