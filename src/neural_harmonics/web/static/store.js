// The server's state, and every request. Changes are sent one at a time, in the order they were made.

// The state has a fresh card for the image that is `watched`.
export const store = { state: null, watched: "", error: "", notice: "", isLost: false };

const listeners = [];
let pending = Promise.resolve();
let changes = 0;

export function subscribe(listener) {
  listeners.push(listener);
}

export function publish() {
  if (store.state) for (const listener of listeners) listener(store.state);
}

export async function request(path, body) {
  const sending = { method: "POST", headers: { "Content-Type": "application/json" } };
  let response;
  try {
    response = await fetch(path, body && { ...sending, body: JSON.stringify(body) });
  } catch {
    throw new Error(
      "The server cannot be reached, so no label can be saved. Those already made are in the " +
        "table. Run harmonics label again, and open its new address.",
    );
  }
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { isConflict: response.status === 409 });
  return answer;
}

// With a body, it resolves only once the server has put the change on the disk.
export async function update(path = "state", body = undefined) {
  changes += 1;
  store.state = await request(`${path}?image=${store.watched}`, body);
  changes += 1;
  return store.state;
}

export const change = (body) => update("changes", body);

export function relabel(images, labelOf, reason) {
  return change({ label: images.map((image) => ({ index: image.index, label: labelOf(image), was: image.label })), reason });
}

// Run an action after those before it. If it fails, the page says why.
export function act(action) {
  pending = pending.then(async () => {
    try {
      store.notice = "";
      await action();
      store.error = "";
    } catch (error) {
      store.error = error.message;
      await update().catch(() => {});
    }
    publish();
  });
}

export async function poll() {
  const before = changes;
  try {
    const state = await request(`state?image=${store.watched}`);
    if (store.error === store.state?.failure) store.error = ""; // The state says it while it lasts.
    if (changes === before) store.state = state; // Otherwise it is older than what we have.
    if (store.isLost) store.error = "";
    store.isLost = false;
  } catch (error) {
    Object.assign(store, { error: error.message, isLost: true });
  }
  publish();
  setTimeout(poll, 400);
}
