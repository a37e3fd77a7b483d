// Who wastes GPUs?

import { el } from "./dom.js";
import { deviceLink, figure, hiddenName, nodeLink, panel, podCell, section, small } from "./parts.js";
import { count, duration, gib, hours, percent, podRef } from "./words.js";

const NOT_KNOWN = "Not known, since gpupin has no readings from Prometheus.";

export function wasteView(cluster) {
  const { idle, outsideUse, suspects, usage, usageByUser, usageByModel, usageNotes, isSearch } = cluster;
  const whenNoneIsIdle = isSearch ? "No idle job matches." : "No job is idle.";
  const whenNoUsage = isSearch ? "No namespace matches." : "No GPU was held.";
  return [
    section("Idle jobs", "They hold GPUs that they hardly use. The most wasted comes first.",
      panel(idle, cluster.knowsIdle ? whenNoneIsIdle : NOT_KNOWN, {
        Pod: podCell,
        Node: (job) => nodeLink(job.node),
        Devices: figure("gpus"),
        "Average use": figure("averagePercent", percent),
        Memory: figure("memoryUsedMiB", gib),
        "Idle for": figure("idleSeconds", duration),
        "GPU-hours wasted": figure("wastedGpuHours", (value) => el("b", hours(value))),
      }, { key: podRef })),
    outsideUse.length > 0 && outsideUseSection(cluster),
    suspects.length > 0 && section("Suspects", "These pods see GPUs that they did not ask for.",
      panel(suspects, null, {
        Pod: podCell,
        Node: (job) => nodeLink(job.node),
        Sees: (job) => el("code", job.suspect),
      }, { key: podRef })),
    section("The last 7 days", "In GPU-hours, the most idle first. For other periods, run: gpupin usage",
      usageTable(usage, cluster.knowsUsage ? whenNoUsage : "Not known.", { Namespace: namespace }),
      usageNotes.map((note) => small(note))),
    usageByUser.length > 0 && section("By person", null,
      usageTable(usageByUser, null, { Person: (row) => [el("b", row.user), small(row.namespace)] })),
    usageByModel.length > 1 && section("By model", null,
      usageTable(usageByModel, null, { Model: (row) => [el("b", row.model ?? "unknown"), small(row.foreign && "outside use")] })),
  ];
}

const namespace = (row) => (row.namespace ? el("b", row.namespace) : el("i.quiet", row.foreign ? "outside use" : "names hidden"));

function usageTable(rows, whenEmpty, firstColumn) {
  return panel(rows, whenEmpty, {
    ...firstColumn,
    Held: figure("heldHours", hours),
    Used: figure("usedHours", hours),
    Idle: figure("idleHours", hours),
    "Not measured": rows.some((row) => row.unmeasuredHours >= 0.05) && figure("unmeasuredHours", hours),
    Borrowed: rows.some((row) => row.borrowedHours) && figure("borrowedHours", hours),
    "Share used": [shareUsed, (row) => row.usedHours / (row.usedHours + row.idleHours || 1)],
  });
}

export function wasteAnswer({ idle, outsideUse, knowsIdle }) {
  return [
    idle.length ? count(idle.length, "idle job") : knowsIdle ? "No idle job" : "Not known",
    outsideUse.length && `${outsideUse.length} in outside use`,
  ].filter(Boolean).join(", ");
}

function outsideUseSection({ outsideUse, now }) {
  return section("Outside use", "These GPUs are busy, but no pod holds them. Processes show to those who may list all pods.",
    panel(outsideUse, null, {
      Device: (use) => [deviceLink(use.uuid), small(use.model)],
      Node: (use) => nodeLink(use.node),
      "Busy for": [(use) => (use.since ? duration(now - use.since) : "–"), (use) => use.since && now - use.since],
      Use: figure("percent", percent),
      Memory: figure("memoryUsedMiB", gib),
      Process: outsideUse.some((use) => use.processes) && processes,
      Suspects: outsideUse.some((use) => use.suspects.length)
        && ((use) => use.suspects.map((name) => el("p", name ?? hiddenName()))),
    }, { key: (use) => use.uuid }));
}

function processes(use) {
  return (use.processes ?? []).map(({ name, pid, user }) => el("p", name, el("span.quiet", ` pid ${pid}`, user && `, user ${user}`)));
}

function shareUsed({ usedHours, idleHours }) {
  if (!(usedHours + idleHours)) return "–";
  const share = (100 * usedHours) / (usedHours + idleHours);
  return el("p.share.blue", el("progress", { max: 100, value: share, "aria-hidden": "true" }), percent(share));
}
