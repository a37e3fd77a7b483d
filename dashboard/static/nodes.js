// Where is my job or my GPU? A row for each node, with a tile for each device.

import { address, withRow } from "./address.js";
import { deviceTable, profileNotes } from "./devices.js";
import { el } from "./dom.js";
import { jobTable, listSwitch } from "./jobs.js";
import { badge, empty, paged, small } from "./parts.js";
import { STATUSES, gib, isMig, percent, statusOf, time } from "./words.js";

// A search that finds devices or pods on more nodes than this marks them, but opens no row.
const MAX_OPENED = 5;

export function nodesView(cluster) {
  const { nodes, isSearch } = cluster;
  const [now, opensRows] = [address(), isSearch && nodes.length <= MAX_OPENED];
  const row = (node) => {
    const isOpen = opensRows ? !now.closed.includes(node.name) : now.open.includes(node.name);
    return el("details.node", { "data-key": node.name, open: isOpen },
      el("summary", { "data-href": withRow(node.name, !isOpen, opensRows) }, summary(node, cluster.marked)),
      isOpen && details(node, cluster.marked));
  };
  return el("section",
    el("div.heading", listSwitch("nodes", cluster)),
    nodes.length
      ? paged(nodes, (some) => [el("div.panel", some.map(row)), legend(some)])
      : empty("No node has GPUs. To see why, run: gpupin doctor"));
}

function summary(node, marked) {
  const remarks = new Set(node.rows.flatMap((row) => [
    row.unavailable ?? (row.heldSince ? `held for a large pod since ${time(row.heldSince)}` : row.closed && `closed: ${row.closed}`),
    !row.measured && "not measured",
  ]).filter(Boolean));
  return [
    el("span.who", el("b", node.name), small(node.models.join(", "))),
    el("span.tiles", tiles(node.gpus, marked)),
    el("span.count", counts(node.rows), [...remarks].map((text) => small(text))),
  ];
}

// GPUs, slices and replicas do not add up.
function counts(rows) {
  const unit = (row) => (row.replicas ? " replicas" : isMig(row.resource) ? " slices" : "");
  return [...Map.groupBy(rows, unit)].map(([name, same]) => {
    const sum = (field) => same.reduce((total, row) => total + row[field], 0);
    const state = same[0].taint ? "unused" : same.every((row) => row.measured || !row.free) ? "free" : "may be free";
    return el("b", `${sum("free")} of ${sum("total")}${name} ${state}`);
  });
}

function tiles(gpus, marked) {
  return [...Map.groupBy(gpus, (gpu) => gpu.parent ?? gpu.uuid).values()].map((devices) => {
    const slices = devices.filter((device) => device.parent);
    if (!slices.length) return tile(devices[0], marked);
    const { index } = devices[0];
    return el("span.sliced", el("small", index !== null && `#${index} `, "MIG"), slices.map((slice) => tile(slice, marked)));
  });
}

function tile(gpu, marked) {
  const { word, tone } = statusOf(gpu);
  const name = gpu.profile ?? (gpu.index === null ? gpu.uuid.slice(4, 10) : `#${gpu.index}`);
  const lines = [gpu.uuid, gpu.model, gib(gpu.memoryUsedMiB), ...gpu.holders, gpu.statusReason, gpu.fault?.cause];
  const flag = gpu.health === "degraded" ? "degraded" : gpu.idle && "idle";
  return el(`span.tile.${tone}${marked.has(gpu) ? ".marked" : ""}`, { title: lines.filter(Boolean).join("\n") },
    el("span", el("span", name), el("span", percent(gpu.percent))),
    el("b", word),
    flag && badge("amber", flag),
    el("progress", { max: 100, value: gpu.percent ?? 0, "aria-hidden": "true" }));
}

function details(node, marked) {
  return el("div.details",
    node.gpus.length
      ? deviceTable(node, marked)
      : empty("Its devices are not known: the node has no agent, no labels and no readings."),
    profileNotes(node.gpus),
    node.jobs.length > 0 && jobTable(node.jobs, marked));
}

function legend(nodes) {
  const present = new Set(nodes.flatMap((node) => node.gpus.map((gpu) => gpu.status)));
  return el("ul.legend", { "aria-label": "What the tiles mean" },
    Object.entries(STATUSES)
      .filter(([status]) => present.has(status) && status !== "split")
      .map(([, [word, tone, meaning]]) => el("li", badge(tone, word), ` ${meaning}`)));
}
