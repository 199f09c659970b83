// Numbers, times and statuses in words.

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

export const FAILURES = ["error", "stalled", "crashed", "failed"];

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const json = (value) => JSON.stringify(value, null, 2);

export function bytes(value) {
  const mebibytes = value / 2 ** 20;
  return mebibytes < 1000 ? `${mebibytes.toFixed(0)} MiB` : `${(mebibytes / 1024).toFixed(1)} GiB`;
}

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

export function ago(at) {
  const elapsed = Date.now() - new Date(at);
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
  return (date.toDateString() === new Date().toDateString() ? TODAY : OTHER_DAY).format(date);
}
