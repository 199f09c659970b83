// The fleet at a glance.

import { drainButton } from "./actions.js";
import { get } from "./api.js";
import { activityCard } from "./chart.js";
import { h, patch } from "./dom.js";
import { STATUSES, bytes, count, number, sum } from "./format.js";
import { badge, card, empty, heading, listUrl, meter, serviceLink, since, table } from "./parts.js";

const SERVICE_TONES = { alive: "good", draining: "warn", drained: "idle", dead: "bad" };
const RECENT = 3600_000;
const isLive = (service) => !["dead", "stopped"].includes(service.status);

export function fleetPage(root) {
  return async () => {
    const [overview, services, rollouts] = await Promise.all(
      ["overview", "services", "rollouts"].map((path) => get(path)),
    );
    patch(
      root,
      heading("Fleet", summary(overview, services.items)),
      tiles(overview.statuses),
      rolloutsCard(rollouts.items),
      h("div.split", { key: "split" }, activityCard(overview.activity), poolsCard(overview.pools)),
      servicesCard(services.items),
    );
  };
}

function summary({ statuses, outbox }, services) {
  const observers = sum(Object.values({ ...statuses, deleted: 0 }));
  return h(
    "p.muted",
    `${count(observers, "observer")} · ${count(services.filter(isLive).length, "live service")}`,
    outbox > 0 && ` · ${count(outbox, "event")} to send`,
  );
}

function tiles(statuses) {
  const tile = ([status, { tone, means }]) =>
    h(
      `a.card.tile.${statuses[status] ? tone : "zero"}`,
      { href: listUrl({ status }) },
      h("span.dot", status),
      h("b", number(statuses[status] ?? 0)),
      h("span.hint", means),
    );
  const shown = ([status]) =>
    status !== "deleted" && (status !== "on_deleting" || statuses[status]);
  return h("div.tiles", { key: "tiles" }, Object.entries(STATUSES).filter(shown).map(tile));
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
          ? h("span.dot.good", "Survives the loss of its largest service")
          : h(
              "span.dot.warn",
              pool.services ? "No room to lose its largest service" : "No live service",
            ),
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
        badge(status, SERVICE_TONES[status] ?? "idle"),
        live && witnesses.length === 1 && badge(`${witnesses[0]} only`, "warn"),
        live && !service.covered && badge("not covered", "warn"),
      ),
      service.reason && service.reason !== status && h("div.hint", service.reason),
    ),
    h("td", live && h("div.gauge", meter(name, service.running, service.capacity), load(service))),
    h("td.wide", live && `${service.cpu.toFixed(0)}%`),
    h("td.wide", live && bytes(service.memory)),
    h("td.wide", service.version),
    h("td.wide", since(service.started_at)),
    h("td.end", live && drainButton(service)),
  );
}

function rolloutsCard(rollouts) {
  const worthShowing = ({ status, created_at }) =>
    status === "rolled_back" ? Date.now() - Date.parse(created_at) < RECENT : status !== "done";
  const shown = rollouts.filter(worthShowing);
  return shown.length > 0 && card("Rollouts", null, h("ul.rows", shown.map(rolloutRow)));
}

function rolloutRow({ id, status, reason, error, total, applied, compensated, created_at }) {
  const forward = status === "running";
  const [done, of, tone] = forward ? [applied, total, "accent"] : [compensated, applied, "warn"];
  return h(
    "li",
    { key: id },
    h(
      "div.line",
      h("b", `Rollout ${id}`),
      badge(status.replace("_", " "), error ? "bad" : tone),
      h("span.muted", since(created_at)),
      h("span.load", h("b", number(done)), ` / ${number(of)} ${forward ? "applied" : "undone"}`),
    ),
    meter(`Rollout ${id}`, done, of, tone),
    reason && h("p.hint", reason),
    error && h("p.error", error),
  );
}
