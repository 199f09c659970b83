// How old the data on the page is. It has its own timer, since a hung manager tells nothing.

import { isHolding } from "./dom.js";
import { duration } from "./format.js";

const STALE = 4500;
const notice = document.getElementById("age");
let fetchedAt, shownAt, trouble;

/** Count from now, or with `false` not at all. */
export function restartAge(counting = true) {
  fetchedAt = shownAt = counting ? Date.now() : null;
  trouble = null;
  draw();
}

export function refreshed(askedAt, problem) {
  trouble = problem;
  if (!problem) fetchedAt = askedAt;
  if (!problem && !isHolding()) shownAt = askedAt;
  draw();
}

function draw() {
  const old = (at) => at && Date.now() - at > STALE && duration(Date.now() - at);
  const age = old(fetchedAt);
  const why = trouble?.message ?? (age && "The manager does not answer");
  const held = isHolding() && old(shownAt);
  const [words, figure] = why
    ? [`${why}. `, age ? `This page is ${age} old.` : "Retrying."]
    : held
      ? ["Selected text holds still. ", `It is ${held} old.`]
      : ["", ""];
  // Only the cause is announced, and not each second that passes.
  if (notice.firstChild.textContent !== words) notice.firstChild.textContent = words;
  notice.lastChild.textContent = figure;
  notice.hidden = !words;
  document.body.classList.toggle("stale", !!why);
}

setInterval(draw, 1000);
