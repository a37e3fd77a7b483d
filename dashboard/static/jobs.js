// Where is my job? A row for each pod that has a node.

import { address, linkTo } from "./address.js";
import { el } from "./dom.js";
import { badge, deviceLink, figure, nodeLink, panel, podCell, small, table } from "./parts.js";
import { count, gib, number, percent, podRef, time } from "./words.js";

const HOLDS = { count: "requested", pin: "pinned", "shared pin": "pinned, shared", claim: "claimed" };

const FIGURES = {
  Devices: [(job) => (job.gpus ? [`${job.gpus} ${HOLDS[job.holds]}`, standing(job)] : badge("amber", "suspect")), (job) => job.gpus],
  UUIDs: (job) => (job.devices.length ? el("p.list", job.devices.map(deviceLink)) : el("i.quiet", "not known")),
  Use: [(job) => [percent(job.percent), job.idle && [" ", badge("amber", "idle")]], (job) => job.percent],
  Memory: figure("memoryUsedMiB", gib),
};

function standing({ reservation, borrowed, noticeUntil, reclaimReason, reclaimFrom, sickDevices }) {
  return [
    sickDevices?.length > 0 && [" ", badge("red", "sick GPU")],
    borrowed && [" ", badge("teal", "borrowed")],
    (noticeUntil || reclaimFrom) && [" ", badge("amber", "notice")],
    small(reservation && `reservation ${reservation}`),
    small(noticeUntil && `may be evicted from ${time(noticeUntil)}`),
    small(reclaimFrom && `${reclaimReason}: may be evicted from ${time(reclaimFrom)}`),
  ];
}

export function jobsView(cluster) {
  // The reader's own jobs are among those whose names show.
  const jobs = cluster.jobs.toSorted((a, b) => !a.name - !b.name);
  const columns = { Pod: podCell, Node: (job) => [nodeLink(job.node), small(job.models.filter(Boolean).join(", "))], ...FIGURES };
  return el("section",
    el("div.heading", listSwitch("jobs", cluster)),
    panel(jobs, cluster.isSearch ? "No job matches." : "No pod has a GPU.", columns, { key: podRef }));
}

export function jobTable(jobs, marked) {
  return table(jobs, { Pod: podCell, ...FIGURES }, { key: podRef, isMarked: (job) => marked.has(job) });
}

export const findAnswer = ({ jobs, nodes }) => `${count(jobs.length, "job")}, ${count(nodes.length, "node")}`;

export function listSwitch(current, cluster) {
  const option = (view, label) => el("a", {
    href: linkTo({ view, q: address().q }),
    "data-address": "in-place",
    "aria-current": view === current && "page",
  }, `${label} `, el("span.quiet", number(cluster[view].length)));
  return el("p.switch", option("nodes", "Nodes"), option("jobs", "Jobs"));
}
