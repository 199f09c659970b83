// Servers that are in trouble now, and what has gone wrong lately.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { badge, card, scroller, table, time } from "./parts.js";

export function troubleBanner({ server, detail, since, on_hold }) {
  return h(
    "p",
    { key: server },
    h("b", detail),
    since && [" (since ", time(since), ")"],
    `. On hold: ${on_hold.join("; ")}.`,
  );
}

export function incidentsCard(incidents) {
  const lasted = ({ at, ended_at }) => ended_at && duration(Date.parse(ended_at) - Date.parse(at));
  const row = (incident) =>
    h(
      "tr",
      h("td", time(incident.at)),
      h("td", badge(incident.what.replaceAll("_", " "), "bad")),
      h("td.text", incident.detail),
      h("td.tight", lasted(incident)),
    );
  const rows = table(["When", "What", "Detail", "Lasted"], incidents.map(row));
  return incidents.length > 0 && card("Incidents", "the last day", scroller("What and when", rows));
}
