// The fleet at a glance.

import { get } from "./api.js";
import { activityCard } from "./chart.js";
import { h, patch } from "./dom.js";
import { CONDITIONS, STATUSES, bytes, count, number, spaced, sum } from "./format.js";
import { drainButton } from "./orders.js";
import { badge, card, empty, heading, listUrl, meter, serviceLink, since, table } from "./parts.js";
import { rolloutsCard } from "./rollouts.js";
import { incidentsCard } from "./troubles.js";

const SERVICE_TONES = { alive: "good", in_doubt: "warn", draining: "warn", dead: "bad" };
const isLive = (service) => !["dead", "stopped"].includes(service.status);

export function fleetPage(root) {
  return async () => {
    const [overview, services, rollouts] = await Promise.all([
      get("overview"),
      get("services"),
      get("rollouts", { recent: true }),
    ]);
    patch(
      root,
      heading("Fleet", summary(overview, services.items)),
      tiles(overview),
      rolloutsCard(rollouts.items),
      h("div.split", { key: "split" }, activityCard(overview.activity), poolsCard(overview.pools)),
      servicesCard(services.items),
      incidentsCard(overview.incidents),
    );
  };
}

function summary({ statuses, outbox }, services) {
  const observers = sum(Object.values({ ...statuses, deleted: 0 }));
  const live = services.filter((service) => isLive(service) && service.status !== "in_doubt");
  return h(
    "p.muted",
    `${count(observers, "observer")} · ${count(live.length, "live service")}`,
    outbox > 0 && ` · ${count(outbox, "event")} to send`,
  );
}

function tiles({ statuses, failing, in_doubt, troubles }) {
  const counts = { ...statuses, failing, in_doubt };
  const all = { ...CONDITIONS, ...STATUSES };
  // Those in doubt and those that fail are among the processing ones.
  if (in_doubt || troubles.length) all.processing = { tone: "warn", means: "as last heard" };
  else if (failing) all.processing = { tone: "idle", means: "running or trying" };
  const tile = ([status, { tone, means }]) =>
    h(
      `a.card.tile.${counts[status] ? tone : "zero"}`,
      { key: status, href: listUrl({ status }) },
      h("span.dot", spaced(status)),
      h("b", number(counts[status] ?? 0)),
      h("span.hint", means),
    );
  const shown = ([status]) =>
    status !== "deleted" && (counts[status] || !["on_deleting", "in_doubt"].includes(status));
  return h("div.tiles", { key: "tiles" }, Object.entries(all).filter(shown).map(tile));
}

function poolsCard(pools) {
  const row = (pool) =>
    h(
      "li",
      { key: pool.name },
      h(
        "div.line",
        h("b", pool.name),
        h("span.muted", count(pool.services, "service")),
        load(pool),
      ),
      meter(`Pool ${pool.name}`, pool.running, pool.capacity),
      h(
        "div.line",
        pool.survives_loss
          ? h("span.dot.good", "Survives the loss of any one service")
          : h("span.dot.warn", pool.services ? `Not covered: ${pool.uncovered}` : "No live service"),
        pool.failing > 0 && badge(`${number(pool.failing)} failing`, "bad"),
        pool.in_doubt > 0 && badge(`${number(pool.in_doubt)} in doubt`, "warn"),
        pool.waiting > 0 && badge(`${number(pool.waiting)} waiting`, "info"),
      ),
    );
  return card("Pools", null, pools.length ? h("ul.rows", pools.map(row)) : empty("No pools yet."));
}

function load({ running, capacity }) {
  return h("span.load", h("b", number(running)), ` / ${number(capacity)}`);
}

function servicesCard(services) {
  const wide = (title) => h("th.wide", title);
  const columns = [
    "Service",
    "Status",
    "Load",
    ...["CPU", "Memory", "Version", "Started"].map(wide),
  ];
  const rows = [true, false].flatMap((live) => services.filter((each) => isLive(each) === live));
  return card(
    "Services",
    null,
    rows.length
      ? h(
          "div.services",
          table([...columns, h("th", h("span.unseen", "Actions"))], rows.map(serviceRow)),
        )
      : empty("No service has started. Run ", h("code", "everwatch service"), " on a machine."),
  );
}

function serviceRow(service) {
  const { name, status, witnesses } = service;
  const live = isLive(service);
  return h(
    live ? "tr" : "tr.gone",
    { key: name },
    h("td", h("div.name", serviceLink(name)), h("div.hint", `${service.pool} · ${service.host}`)),
    h(
      "td",
      h(
        "div.chips",
        badge(spaced(status), SERVICE_TONES[status] ?? "idle"),
        live && witnesses.length === 1 && badge(`${witnesses[0]} only`, "warn"),
        live && !service.covered && badge("not covered", "warn"),
      ),
      service.reason && service.reason !== status && h("div.hint", service.reason),
      status === "alive" && !service.covered && h("div.hint", service.uncovered),
      service.ended_at && h("div.hint", "ended ", since(service.ended_at)),
    ),
    h("td", live && h("div.gauge", meter(name, service.running, service.capacity), load(service))),
    h("td.wide", live && `${service.cpu.toFixed(0)}%`),
    h("td.wide", live && bytes(service.memory)),
    h("td.wide", service.version),
    h("td.wide", since(service.started_at)),
    h("td.end", live && drainButton(service)),
  );
}
