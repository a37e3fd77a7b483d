// What stands around every view: who is signed in, how old the figures are, and what is wrong.

import { address, withRow } from "./address.js";
import { hasToken } from "./api.js";
import { el } from "./dom.js";
import { link } from "./parts.js";
import { count, time } from "./words.js";

// More than this many are folded, so that they do not push the answer off the screen.
const MAX_ALERTS = 2;
const ALERTS_ROW = "all alerts"; // no node's name has a space

export function viewer(status) {
  if (!hasToken()) return !status?.publicNames && el("button", { "data-action": "sign-in" }, "Sign in");
  return [
    status?.user && el("span", el("span.quiet", "Signed in as "), status.user),
    el("button", { "data-action": "sign-out" }, "Sign out"),
  ];
}

// These are the times of the data, and so they stop when it does.
export function updated(status, isCutOff) {
  const stamp = (label, at, isStale) => el(isStale ? "span.stale" : "span", `${label} ${time(at)}`);
  return [
    stamp("Updated", status.clusterAt, isCutOff || status.clusterStale),
    status.readingsAt ? stamp("GPUs read", status.readingsAt, isCutOff || status.readingsStale) : el("span.stale", "No GPU readings"),
  ];
}

export function alerts(reports, failure) {
  const alert = (tone, label, ...text) => el(`li.${tone}`, el("b", `${label}: `), ...text);
  const cutOff = failure && alert("red", reports ? "Out of date" : "Nothing to show yet", `${failure}. This page keeps trying.`);
  if (!reports) return cutOff;
  const { nodes, alerts: problems } = reports.nodes;
  const nodesWhere = (test) => new Set(nodes.filter(test).map((row) => row.name)).size;
  const unmeasured = nodesWhere((row) => !row.measured);
  const notes = new Set([reports.whySignedOut, ...reports.status.notes, ...reports.jobs.notes]);
  const sick = reports.gpus.gpus.filter((gpu) => gpu.health === "sick");
  const cards = new Set(sick.map((gpu) => gpu.parent ?? gpu.uuid)).size;
  const holders = reports.jobs.jobs.filter((job) => job.sickDevices?.length && job.node).length;
  const all = [
    cards > 0 && alert("red", "Problem", `${count(cards, "GPU is", "GPUs are")} sick`,
      holders > 0 && `, and ${count(holders, "job is", "jobs are")} on ${cards === 1 ? "it" : "them"}`, ". ",
      link({ view: "nodes", q: "sick" }, cards === 1 ? "Show it" : "Show them")),
    ...[...notes].filter(Boolean).map((text) => alert("amber", "Note", text)),
    unmeasured > 0 && alert("amber", "Note", `${unmeasured} of ${count(nodesWhere(() => true), "node")} `,
      `${unmeasured === 1 ? "has" : "have"} no recent readings, so GPUs that no pod holds there may be busy. `,
      link({ view: "nodes", q: "unmeasured" }, "Show them")),
    ...problems.map((text) => alert("red", "Problem", text)),
  ].filter(Boolean);
  return [cutOff, all.length > MAX_ALERTS + 1 ? [all.slice(0, MAX_ALERTS), folded(all.slice(MAX_ALERTS))] : all];
}

function folded(items) {
  const isOpen = address().open.includes(ALERTS_ROW);
  return el("li.grey", el("details", { open: isOpen },
    el("summary", { "data-href": withRow(ALERTS_ROW, !isOpen, false) }, `${items.length} more`),
    isOpen && el("ul", items)));
}
