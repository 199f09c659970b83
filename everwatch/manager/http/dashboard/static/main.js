// Sign-in, routing and polling.
//
// A page is a function of the element to fill, the name in the URL and the query. It returns
// its `refresh`, which fetches and draws.

import { cancelQuestions } from "./actions.js";
import { refreshed, restartAge } from "./age.js";
import { get, session } from "./api.js";
import { createPage } from "./create.js";
import { h, isHolding, patch } from "./dom.js";
import { editPage } from "./edit.js";
import { fleetPage } from "./fleet.js";
import { listPage } from "./list.js";
import { observerPage } from "./observer.js";
import { empty, heading } from "./parts.js";
import { secretsPage } from "./secrets.js";
import { troubleBanner } from "./troubles.js";

const INTERVAL = 2000;
const [top, outage, main] = ["top", "outage", "page"].map((id) => document.getElementById(id));
let signedIn = false;
let refresh, timer;
let round = 0;

async function poll() {
  clearTimeout(timer);
  if (!session.token) return;
  const [mine, began] = [++round, Date.now()];
  // Apart from the page's own calls, since it answers without Postgres too.
  const servers = get("servers").then(
    ({ troubles }) => mine === round && patch(outage, troubles.map(troubleBanner)),
    (problem) => problem,
  );
  let trouble;
  try {
    if (!signedIn) await enter();
    await refresh();
  } catch (problem) {
    trouble = problem;
  }
  if (mine !== round) return;
  if (trouble?.status === 401) return signOut("The manager does not accept this token.");
  refreshed(began, trouble);
  const again = () => mine === round && !document.hidden && poll();
  timer = setTimeout(() => servers.then(again), INTERVAL);
}

async function enter() {
  session.canWrite = !(await get("session")).read_only;
  signedIn = true;
  route();
}

function route() {
  const [, section, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  const pages = {
    "": fleetPage,
    observers: name ? observerPage : listPage,
    new: session.canWrite && createPage,
    edit: session.canWrite && editPage,
    secrets: secretsPage,
  };
  const page = (Object.hasOwn(pages, section) && pages[section]) || missingPage;
  leave();
  // An element of its own, so that a late reply to the page before draws out of sight.
  const root = h("div.stack");
  main.replaceChildren(root);
  drawTop(section);
  refresh = page(root, decoded(name), Object.fromEntries(new URLSearchParams(query)));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function leave() {
  cancelQuestions();
  restartAge(signedIn);
  dispatchEvent(new Event("leave"));
}

/** Unlike decodeURIComponent, this takes a link that was cut short. */
const decoded = (text) => new URLSearchParams(`text=${text.replaceAll("+", "%2B")}`).get("text");

function missingPage(root) {
  patch(root, heading("Not found"), empty("There is no such page, or it needs the full token."));
  return () => {};
}

const brand = () => [h("img", { src: "static/logo.svg", alt: "" }), "Everwatch"];

function drawTop(current) {
  const link = (section, text) =>
    h("a", { href: `#/${section}`, "aria-current": section === current && "page" }, text);
  patch(
    top,
    h("span.brand", brand()),
    h("nav", link("", "Fleet"), link("observers", "Observers"), link("secrets", "Secrets")),
    h(
      "div.buttons",
      session.canWrite
        ? h("a.button.solid", { href: "#/new" }, "New observer")
        : h("span.badge.idle", "read-only"),
      h("button.quiet", { onclick: () => signOut() }, "Sign out"),
    ),
  );
}

function signOut(why) {
  session.token = null;
  signedIn = false;
  round++;
  leave();
  patch(top);
  patch(outage);
  document.title = "Sign in · Everwatch";
  // A header cannot carry other characters.
  const input = h("input", { id: "token", type: "password", required: true, pattern: "[ -~]+" });
  function onsubmit(event) {
    event.preventDefault();
    session.token = input.value.trim();
    poll();
  }
  main.replaceChildren(
    h(
      "form.card.signin",
      { onsubmit },
      h("h1.brand", brand()),
      h("div.field", h("label", { for: "token" }, "Token"), input),
      why && h("p.error", { role: "alert" }, why),
      h("button.solid", "Sign in"),
      h("p.hint", "The manager's token, or its read-only one. Only this tab keeps it."),
    ),
  );
  input.focus();
}

addEventListener("hashchange", () => {
  if (signedIn) route();
  poll();
});
addEventListener("refresh", (event) => poll().then(event.detail));
document.addEventListener("selectionchange", () => {
  if (getSelection().isCollapsed && isHolding()) poll();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input:not([type=checkbox]), dialog *")) {
    event.preventDefault();
    search.focus();
  }
});

if (session.token) poll();
else signOut();
