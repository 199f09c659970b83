// Starts, moves and failures in each minute of the last hour.

import { now } from "./api.js";
import { h } from "./dom.js";
import { FAILURES, minute, number, percent, sum } from "./format.js";
import { card } from "./parts.js";

const MINUTE = 60_000;
const MINUTES = 60;
const SERIES = [
  { name: "starts", tone: "accent", events: ["started"] },
  { name: "moves", tone: "done", events: ["moved"] },
  { name: "failures", tone: "bad", events: FAILURES },
];

function columns(activity) {
  const known = new Map(activity.map((each) => [Date.parse(each.minute), each.counts]));
  const last = Math.max(Math.floor(now() / MINUTE) * MINUTE, ...known.keys());
  return Array.from({ length: MINUTES }, (_, index) => {
    const at = last - (MINUTES - 1 - index) * MINUTE;
    const values = SERIES.map(({ events }) => sum(events.map((e) => known.get(at)?.[e] ?? 0)));
    return { at, values };
  });
}

/** The top of the axis: a round number whose half is whole. */
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= highest);
}

const inWords = (values) => SERIES.map(({ name }, i) => `${number(values[i])} ${name}`).join(", ");

function bar({ at, values }, top) {
  const piece = ({ tone }, i) =>
    values[i] > 0 && h(`span.${tone}`, { style: `height: ${percent(values[i], top)}` });
  return h("div", { title: `${minute(at)}: ${inWords(values)}` }, SERIES.map(piece));
}

export function activityCard(activity) {
  const minutes = columns(activity);
  const top = ceiling(Math.max(...minutes.map(({ values }) => sum(values))));
  const totals = SERIES.map((_, i) => sum(minutes.map(({ values }) => values[i])));
  const legend = ({ name, tone }, i) => h(`span.dot.${tone}`, h("b", number(totals[i])), name);
  return card(
    "Last hour",
    SERIES.map(legend),
    h(
      "div.chart",
      { role: "img", "aria-label": `In the last hour: ${inWords(totals)}` },
      h(
        "div.scale",
        [top, top / 2, 0].map((value) => h("span", number(value))),
      ),
      h(
        "div.bars",
        minutes.map((each) => bar(each, top)),
      ),
      h(
        "div.axis",
        [0, 15, 30, 45, 59].map((index) => h("span", minute(minutes[index].at))),
      ),
    ),
  );
}
