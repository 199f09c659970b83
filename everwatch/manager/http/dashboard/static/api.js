// Calls to the manager. The token travels only in a header, so other sites cannot borrow it.

const TOKEN = "everwatch.token";
const TIMEOUT = 30_000;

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

/** JSON.parse, except that an integer above 2^53, such as an id, keeps all of its digits. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  });
}

export async function call(method, path, body) {
  let response, text;
  try {
    // Relative, so that a proxy may serve the dashboard under any prefix.
    response = await fetch(`v1/${path}`, {
      method,
      body: body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" },
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT),
    });
    text = await response.text();
  } catch {
    throw new Problem(0, "The manager does not answer");
  }
  if (response.ok) return parse(text);
  const told = response.headers.get("Content-Type")?.includes("problem+json") ? parse(text) : {};
  throw new Problem(response.status, told.detail ?? `HTTP ${response.status}`, told.errors);
}

export function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size ? `${path}?${given}` : path;
}

export const get = (path, query = {}) => call("GET", withQuery(path, query));
export const observerPath = (name) => `observers/${encodeURIComponent(name)}`;
