// An image in a grid, with its name and its label or prediction.

import { link, pictureOf, toImage, toLike } from "./address.js";
import { button, coloured, element, nameOf, percent } from "./elements.js";
import { request, store } from "./store.js";

// An image element cannot read the server's answer, so it is asked for again.
export function whyNot(source) {
  return request(source).then(
    () => "",
    (error) => (error instanceof SyntaxError ? "The picture did not arrive. Reload the page." : error.message),
  );
}

export function statusOf({ label, is_confirmed, predicted, confidence }) {
  if (nameOf(label)) return [is_confirmed ? "confirmed" : "labelled", nameOf(label), label];
  if (!nameOf(predicted)) return [];
  // Until there is a score, nothing has calibrated the confidence.
  return ["predicted", `${store.state.score ? percent(confidence) : ""} ${nameOf(predicted)}`.trim(), predicted];
}

// With `select`, a click on the picture calls that. Without, it opens the image.
export function card(image, { select, mark, extras = [] } = {}) {
  const { index, id, split, is_test } = image;
  const picture = element("img", { src: pictureOf(index, "small"), alt: id });
  picture.onerror = async () => {
    const why = await whyNot(picture.src);
    picture.replaceWith(element("small", { title: why }, why));
  };
  const open = { href: link(toImage(index)), title: `Open ${id}` };
  const [kind, text, slot] = statusOf(image);
  const chip = element("span", { className: `chip ${kind ?? "blank"}`, title: kind ? `${text} (${kind})` : "" }, kind === "confirmed" && "✓ ", text);
  const marks = [mark, is_test && split].filter(Boolean).join(", ");
  return element(
    "div",
    { className: "card" },
    select ? button(`pick ${index}`, { className: "pick", onclick: select }, picture) : element("a", { className: "pick", ...open }, picture),
    marks && element("span", { className: "mark" }, marks),
    element(
      "span",
      { className: "tools" },
      element("a", { className: "alike", href: link(toLike(index)), title: "Show images like it", ariaLabel: `Images like ${id}` }, "≈"),
      element("a", { className: "open", ...open, ariaLabel: `Open ${id}` }, "⤢"),
    ),
    coloured(chip, slot ?? null),
    element("small", { className: "name", title: id }, element("bdi", {}, id)),
    ...extras,
  );
}
