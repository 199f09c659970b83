// Numbers, times and statuses in words.

import { now } from "./api.js";

export const STATUSES = {
  processing: { tone: "good", means: "running now" },
  created: { tone: "info", means: "waiting to start" },
  retrying: { tone: "warn", means: "between attempts" },
  inactive: { tone: "idle", means: "outside its hours" },
  failed: { tone: "bad", means: "gave up" },
  paused: { tone: "idle", means: "state kept" },
  completed: { tone: "done", means: "finished" },
  on_deleting: { tone: "idle", means: "stopping" },
  deleted: { tone: "idle", means: "stopped" },
};

// These show instead of the status, which alone would look better than things are.
export const CONDITIONS = {
  in_doubt: { tone: "warn", means: "service not heard from" },
  failing: { tone: "bad", means: "not working" },
};

export const FAILURES = ["error", "stalled", "crashed", "failed"];

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const json = (value) => clipped(JSON.stringify(value, null, 2), 50_000);
export const spaced = (word) => (word === "in_doubt" ? "in doubt" : word);
const isNumber = (value) => typeof value === "number" || value instanceof Number;
export const seconds = (value) => (isNumber(value) ? `${+value}s` : value);

/** A label's value as selectors and the form take it: quoted, if it would not come back whole. */
export const quoted = (text) => (/^[\s"=]|\s$|[,\p{Cc}]/u.test(text) ? JSON.stringify(text) : text);

export function clipped(text, most) {
  const rest = text.length - most;
  return rest > 0 ? `${text.slice(0, most)} … and ${count(rest, "more character")}` : text;
}

export function bytes(value) {
  const mebibytes = value / 2 ** 20;
  return mebibytes < 1000 ? `${mebibytes.toFixed(0)} MiB` : `${(mebibytes / 1024).toFixed(1)} GiB`;
}

export function duration(milliseconds) {
  const total = Math.max(0, milliseconds) / 1000;
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (total >= 2 * size) return `${Math.floor(total / size)} ${unit}`;
  }
  if (total < 1) return `${Math.round(total * 1000)} ms`;
  return `${total.toFixed(total < 10 ? 1 : 0)} s`;
}

export function ago(at) {
  const elapsed = now() - new Date(at);
  return elapsed < 10_000 ? "just now" : `${duration(elapsed)} ago`;
}

const formatter = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
const SECONDS = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
const [MINUTE, TODAY, OTHER_DAY] = [
  { hour: "2-digit", minute: "2-digit" },
  SECONDS,
  { month: "short", day: "numeric", ...SECONDS },
].map(formatter);

export const minute = (at) => MINUTE.format(at);

export function clock(at) {
  const date = new Date(at);
  return (date.toDateString() === new Date(now()).toDateString() ? TODAY : OTHER_DAY).format(date);
}
