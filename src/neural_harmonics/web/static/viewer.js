// One image, whole and large, with its zoom, contrast and bands. It knows when that has been seen.

import { go, pictureOf, setting } from "./address.js";
import { whyNot } from "./cards.js";
import { $, say } from "./elements.js";
import { act, publish, request } from "./store.js";

// Nobody answers a picture sooner, so an earlier key was meant for the one before.
const GLANCE_MS = 120;
const MOST_ZOOM = 16;

const frame = $(".frame");
const picture = $("#picture");
const look = $("#look").elements;
let index = null;
let source = "";
let problem = "";
let zoom = 1;
let isSeen = false;
let timer;

export const hasShown = (image) => image?.index === index && isSeen && !problem;
export const hasFailed = (image) => image?.index === index && isSeen && Boolean(problem);

// Without an image, the frame holds `words`. Only a view that shows predictions gives their `version`.
export function show(image, caption = "", words = "", version = null) {
  if ((image?.index ?? null) !== index) {
    clearTimeout(timer);
    [index, source, problem, isSeen] = [image?.index ?? null, "", "", false];
    picture.removeAttribute("src"); // The last image must not stand under this one's name.
    scale(1);
  }
  $("#evidence").hidden = version === null || !Number.isInteger(image?.predicted);
  const hasHeat = setting("evidence") && !$("#evidence").hidden;
  const wanted = image && (hasHeat ? `${pictureOf(index, "evidence")}#${version}` : pictureOf(index, zoom > 1 ? "full" : "large"));
  if (wanted && wanted !== source) picture.src = source = wanted;
  picture.hidden = !image || Boolean(problem);
  say("#waiting", image ? problem : words);
  const facts = [image?.id, image?.group && `group ${image.group}`, image?.is_test && `${image.split} image`, caption];
  say("#caption", facts.filter(Boolean).join(" · "));
}

export function loadLook() {
  look.contrast.value = setting("contrast");
  $("#evidence input").checked = Boolean(setting("evidence"));
  if (look.bands) look.bands.value = setting("bands");
}

// The point at the shares `x` and `y` of the frame stays where it is.
export function zoomBy(factor, x = 0.5, y = 0.5) {
  const [before, { scrollLeft, scrollTop, clientWidth, clientHeight }] = [zoom, frame];
  scale(Math.min(MOST_ZOOM, Math.max(1, zoom * factor)));
  const grown = zoom / before;
  frame.scrollTo((scrollLeft + x * clientWidth) * grown - x * clientWidth, (scrollTop + y * clientHeight) * grown - y * clientHeight);
  publish();
}

function scale(to) {
  zoom = to;
  frame.style.setProperty("--zoom", zoom);
  frame.classList.toggle("zoomed", zoom > 1);
  say("#fit", `${zoom}×`);
}

function arrived(why) {
  problem = why;
  clearTimeout(timer);
  timer = setTimeout(() => {
    isSeen = true;
    publish();
  }, GLANCE_MS);
  publish();
}

picture.onload = () => arrived("");
picture.onerror = async () => {
  const failed = source;
  const why = await whyNot(failed);
  if (failed === source) arrived(why);
};
picture.onclick = ({ clientX, clientY }) => {
  const { left, top, width, height } = frame.getBoundingClientRect();
  zoomBy(zoom < MOST_ZOOM ? 2 : 0, (clientX - left) / width, (clientY - top) / height);
};
$("#zoom-in").onclick = () => zoomBy(2);
$("#zoom-out").onclick = () => zoomBy(0.5);
$("#fit").onclick = () => zoomBy(0);
$("#evidence input").onchange = ({ target }) => {
  target.blur();
  go({ evidence: target.checked ? "1" : "" });
};
$("#look").onsubmit = (event) => event.preventDefault();
$("#look").onchange = ({ target }) => {
  target.blur(); // Keys must give labels again.
  const change = { [target.name]: target.value.trim() };
  // Every picture in every view takes these settings, so a bad one must not reach the address.
  act(async () => {
    await request(`bands?${new URLSearchParams(change)}`).finally(loadLook);
    go(change);
  });
};
