// Keeps the page in step with the reports, the address and the reader.

import { address, linkTo } from "./address.js";
import * as api from "./api.js";
import { clusterOf } from "./cluster.js";
import { copy } from "./copy.js";
import { show } from "./dom.js";
import * as frame from "./frame.js";
import { namespaceIn, search } from "./search.js";
import * as views from "./views.js";

const REFRESH_MS = 5000;
// Where the reports take long, as for a large cluster or many readers, each reader asks less often.
const PAUSE_PER_WAIT = 5;
const MAX_PAUSE_MS = 30000;

const byId = (id) => document.getElementById(id);
let reports = null;
let cluster = null;
let failure = null; // why the last refresh failed
let refreshes = 0;
let timer;
let isTyping = false;

function draw() {
  show(byId("viewer"), frame.viewer(reports?.status));
  show(byId("alerts"), frame.alerts(reports, failure));
  if (!reports) {
    for (const id of ["questions", "view"]) show(byId(id));
    return;
  }
  const { status } = reports;
  const found = search(cluster, address().q);
  show(byId("updated"), frame.updated(status, Boolean(failure)));
  show(byId("questions"), views.questions(found));
  show(byId("view"), views.view(found, !api.hasToken() && !status.publicNames));
  document.body.classList.toggle("out-of-date", Boolean(failure) || status.clusterStale);
  document.title = `${views.current(found).question.text} · gpupin`;
}

async function refresh() {
  clearTimeout(timer);
  const [turn, began] = [++refreshes, performance.now()];
  const outcome = await api.fetchReports().catch((error) => error);
  // A later refresh has begun, perhaps with another token.
  if (turn !== refreshes) return;
  const pause = Math.min(MAX_PAUSE_MS, Math.max(REFRESH_MS, PAUSE_PER_WAIT * (performance.now() - began)));
  timer = setTimeout(() => document.hidden || refresh(), pause);
  failure = outcome instanceof Error ? outcome.message : null;
  const isFirst = !reports;
  if (!failure) [reports, cluster] = [outcome, clusterOf(outcome)];
  draw();
  if (isFirst) showFound();
}

function followAddress() {
  isTyping = false;
  byId("search").value = address().q;
  followSearch();
}

function followSearch() {
  const namespace = namespaceIn(address().q);
  if (namespace && api.nameNamespace(namespace) && reports) refresh();
  if (reports) draw();
}

// What a search has found may be far down, among the many slices of one node.
function showFound() {
  const found = document.querySelector("tr.marked") ?? document.querySelector(".tile.marked");
  found?.scrollIntoView({ block: "nearest" });
}

function go(href, { inPlace }) {
  if (href !== (location.search || "?")) history.pushState(null, "", href);
  followAddress();
  if (inPlace) return;
  // The link that was followed is gone, and with it the keyboard's place.
  byId("view").focus({ preventScroll: true });
  scrollTo(0, 0);
  showFound();
}

const ACTIONS = {
  copy,
  close: (button) => button.closest("dialog").close(),
  "sign-in": () => byId("sign-in").showModal(),
  "sign-out": () => {
    api.signOut();
    reports = cluster = null; // they have names, which must go even if gpupin does not answer
    draw();
    refresh();
  },
};

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-action], [data-address], [data-href]");
  if (!target) return;
  const { action, href, address: kind } = target.dataset;
  if (action) {
    ACTIONS[action](target);
  } else if (href) {
    event.preventDefault();
    // Dragging over a row's text selects it, and also counts as a click.
    const isSelecting = event.detail && !getSelection().isCollapsed && getSelection().containsNode(target, true);
    if (!isSelecting) go(href, { inPlace: true });
  } else if (!(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(target.getAttribute("href"), { inPlace: kind === "in-place" });
  }
});

// One search is one step back, however many keys it took.
byId("search").addEventListener("input", ({ target }) => {
  history[isTyping ? "replaceState" : "pushState"](null, "", linkTo({ view: address().view, q: target.value }));
  isTyping = true;
  followSearch();
  // Not while many match, or the page would jump away from the box at each key.
  if (document.querySelectorAll("details[open]:has(.marked)").length === 1) showFound();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea")) return;
  event.preventDefault();
  byId("search").select();
  byId("search").focus();
});

byId("sign-in").addEventListener("submit", (event) => {
  api.signIn(byId("token").value);
  refresh();
});

// Escape closes it too.
byId("sign-in").addEventListener("close", () => byId("token").form.reset());

addEventListener("popstate", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
followAddress();
refresh();
