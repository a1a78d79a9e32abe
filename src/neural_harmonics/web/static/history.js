// Changes that can be undone. Each is recorded only after the server has taken it.

import { post } from "./store.js";

const undoings = [];

export const canUndo = () => undoings.length > 0;

export function remember(undoing) {
  undoings.push(undoing);
}

export async function undo() {
  try {
    await undoings.at(-1)?.();
  } catch (error) {
    // A label that was changed elsewhere can never be undone, and must not block the earlier ones.
    if (error.isConflict) undoings.pop();
    throw error;
  }
  undoings.pop();
}

// Each change has an image's `index`, its new `label`, and the label that it `was` shown with.
export async function relabel(changes, reason, afterUndo = () => {}) {
  await post("labels", { changes, reason });
  remember(async () => {
    await post("labels", { changes: changes.map(({ index, label, was }) => ({ index, label: was, was: label })), reason });
    afterUndo();
  });
}

export async function rename(was, name) {
  await post("classes", { name, was });
  remember(() => post("classes", { name: was, was: name }));
}
