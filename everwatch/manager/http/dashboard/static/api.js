// Calls to the manager. The token travels only in a header, so other sites cannot borrow it.

const TOKEN = "everwatch.token";
// A read is given up sooner, since the next may reach a manager that works.
const [READ_TIMEOUT, WRITE_TIMEOUT] = [10_000, 30_000];
// The `Date` header counts whole seconds, and lags by up to one more.
const [DATE_LAG, LEAST_SKEW] = [1000, 2500];
let skew = 0;

/** By the manager's clock, which the times in replies are compared with. */
export const now = () => Date.now() + skew;

export const session = {
  canWrite: false,
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  set token(value) {
    if (value) sessionStorage.setItem(TOKEN, value);
    else sessionStorage.removeItem(TOKEN);
  },
};

export class Problem extends Error {
  constructor(status, detail, errors = []) {
    super(detail);
    Object.assign(this, { status, errors });
  }
}

/** A number that JavaScript would round, or write differently. It keeps its digits. */
class Exact extends Number {
  #digits;
  constructor(digits) {
    super(digits);
    this.#digits = digits;
  }
  toString = () => this.#digits;
  toJSON = () => JSON.rawJSON(this.#digits);
}

export function parse(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? new Exact(source) : value,
  );
}

async function request(method, path, body, signal) {
  // Relative, so that a proxy may serve the dashboard under any prefix.
  const response = await fetch(`v1/${path}`, {
    method,
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" },
    cache: "no-store",
    signal,
  });
  if (response.ok) return response;
  const isProblem = response.headers.get("Content-Type")?.includes("problem+json");
  const told = isProblem ? await response.json() : {};
  throw new Problem(response.status, told.detail ?? `HTTP ${response.status}`, told.errors);
}

function unanswered(error, method) {
  const doubt = method === "GET" ? "" : "; it may or may not do this";
  return error instanceof Problem ? error : new Problem(0, `The manager does not answer${doubt}`);
}

/** Gives the reply's status and its body. */
export async function send(method, path, body) {
  const signal = AbortSignal.timeout(method === "GET" ? READ_TIMEOUT : WRITE_TIMEOUT);
  const began = Date.now();
  try {
    const response = await request(method, path, body, signal);
    const ahead = Date.parse(response.headers.get("Date")) + DATE_LAG - Date.now();
    // A late reply tells little about the time.
    if (Date.now() - began < LEAST_SKEW) skew = Math.abs(ahead) > LEAST_SKEW ? ahead : 0;
    return [response.status, parse(await response.text())];
  } catch (error) {
    throw unanswered(error, method);
  }
}

export const call = async (method, path, body) => (await send(method, path, body))[1];

/** The lines of a stream, as many at a time as have come. */
export async function* lines(path, signal) {
  try {
    const response = await request("GET", path, undefined, signal);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const some = (rest + chunk.value).split("\n");
      rest = some.pop();
      yield some;
    }
  } catch (error) {
    throw unanswered(error, "GET");
  }
}

export function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size ? `${path}?${given}` : path;
}

export const get = (path, query = {}) => call("GET", withQuery(path, query));
export const observerPath = (name) => `observers/${encodeURIComponent(name)}`;
export const pathOf = ({ id }) => `observers/@${id}`;
