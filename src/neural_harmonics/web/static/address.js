// The view and its settings live in the address, so that Back and reload keep them.

const settings = () => new URLSearchParams(location.hash.slice(1));

export const setting = (name) => settings().get(name) ?? "";

// An empty value removes its setting.
export function link(changes) {
  const all = settings();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") all.delete(name);
    else all.set(name, value);
  }
  return `#${all}`;
}

export function go(changes) {
  location.hash = link(changes);
}

export function query(...names) {
  return new URLSearchParams([...settings()].filter(([name]) => names.includes(name)));
}

export const pictureOf = (index, size) => `images/${index}/${size}?${query("contrast", "bands")}`;
export const toImage = (index) => ({ view: "image", image: index });
export const toLike = (index) => ({ view: "browse", like: index, start: "" });
