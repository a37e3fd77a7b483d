// Fetches the reports, and keeps the page in step with them.

import * as parts from "./parts.js";

const REFRESH_MS = 5000;
const TIMEOUT_MS = 20000;
const PAGE_SIZE = 100;
const MAX_ALERTS = 8;

const byId = (id) => document.getElementById(id);
const rows = new Map(); // by node name, so that an open row stays open
let nodes = [];
let idleDevices = new Set();
let shown = PAGE_SIZE;
let tokenProblem = null;
let timer;

async function report(name) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/v1/${name}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const body = await response.json();
  if (response.status === 401 && token) {
    sessionStorage.removeItem("token");
    tokenProblem = body.error;
    return report(name);
  }
  if (!response.ok) throw new Error(body.error);
  return body;
}

// Leaving an unchanged part alone keeps the reader's selection, focus and scroll position.
function show(target, ...children) {
  const fresh = parts.el("div", "", ...children);
  if (fresh.innerHTML !== target.innerHTML) target.replaceChildren(...fresh.childNodes);
}

function showAlerts(alerts, notes) {
  const more = alerts.length - MAX_ALERTS;
  const faults = [...alerts.slice(0, MAX_ALERTS), ...(more > 0 ? [`and ${more} more`] : [])];
  show(byId("alerts"),
    ...faults.map((text) => parts.el("li", "fault", parts.el("b", "", "Problem: "), text)),
    ...notes.map((text) => parts.el("li", "note", parts.el("b", "", "Note: "), text)));
}

function nodeRow(node) {
  if (!rows.has(node.name)) {
    const row = parts.el("details", "node", parts.el("summary"), parts.el("div", "details"));
    row.addEventListener("toggle", showNodes);
    rows.set(node.name, row);
  }
  const row = rows.get(node.name);
  show(row.firstChild, ...parts.nodeSummary(node, idleDevices).childNodes);
  if (row.open) show(row.lastChild, ...parts.nodeDetails(node).childNodes);
  return row;
}

function showNodes() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matches = nodes.filter((node) => words.every((word) => node.text.includes(word)));
  const wanted = matches.slice(0, shown).map(nodeRow);
  const list = byId("nodes");
  if (!wanted.length) {
    show(list, parts.el("p", "quiet empty", nodes.length ? "No node matches." : "No node has GPUs."));
  } else if (wanted.length !== list.children.length || wanted.some((row, at) => row !== list.children[at])) {
    list.replaceChildren(...wanted);
  }
  byId("more").hidden = matches.length <= shown;
  byId("more").textContent = `Show more (${shown} of ${matches.length} nodes shown)`;
}

function joinByNode(nodeRows, gpus, jobs) {
  const rowsOn = Map.groupBy(nodeRows, (row) => row.name);
  const gpusOn = Map.groupBy(gpus, (gpu) => gpu.node);
  const jobsOn = Map.groupBy(jobs, (job) => job.node);
  const names = [...new Set([...rowsOn.keys(), ...gpusOn.keys()])];
  return names.sort(new Intl.Collator("en", { numeric: true }).compare).map((name) => {
    const [rows, gpus, jobs] = [rowsOn, gpusOn, jobsOn].map((on) => on.get(name) ?? []);
    const words = [
      name,
      ...rows.flatMap((row) => [row.model, row.resource]),
      ...gpus.flatMap((gpu) => [gpu.uuid, gpu.state]),
      ...jobs.flatMap((job) => [job.name && `${job.namespace}/${job.name}`, job.owner, job.idle && "idle"]),
    ];
    return { name, rows, gpus, jobs, text: words.filter(Boolean).join(" ").toLowerCase() };
  });
}

async function refresh() {
  try {
    const [room, nodeReport, { gpus }, { jobs, notes }, queues] = await Promise.all(
      ["availability", "nodes", "gpus", "jobs", "queues"].map(report));
    const idle = jobs.filter((job) => job.idle);
    const waiting = jobs.filter((job) => !job.node);
    const unmeasured = new Set(nodeReport.nodes.filter((row) => !row.measured).map((row) => row.name));
    nodes = joinByNode(nodeReport.nodes, gpus, jobs);
    idleDevices = new Set(idle.flatMap((job) => job.devices));

    showAlerts(nodeReport.alerts, [
      tokenProblem,
      ...notes,
      unmeasured.size && `${unmeasured.size} of ${nodes.length} nodes have no recent readings, so their free GPUs may be busy.`,
    ].filter(Boolean));
    show(byId("room"), ...Object.entries(room.resources).map(parts.roomCard));
    show(byId("legend"), ...parts.legend(new Set(gpus.map((gpu) => gpu.state))));
    showNodes();
    show(byId("idle"), parts.idleTable(idle));
    show(byId("queues"), parts.queueTable(queues));
    show(byId("waiting"), parts.waitingTable(waiting));
    byId("waiting-section").hidden = !waiting.length;
    byId("sign-in").hidden = jobs.every((job) => job.name) && !sessionStorage.getItem("token");
    byId("updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
  } catch (error) {
    showAlerts([`this page is out of date, because gpupin did not answer (${error.message}).`], []);
  }
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

byId("filter").addEventListener("input", () => {
  shown = PAGE_SIZE;
  showNodes();
});
byId("more").addEventListener("click", () => {
  shown += PAGE_SIZE;
  showNodes();
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // Anything else is no part of a token, and not allowed in a header.
  sessionStorage.setItem("token", byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
  byId("sign-in").open = false;
  tokenProblem = null;
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
