// Who wastes GPUs?

import { el } from "./dom.js";
import { deviceLink, hiddenName, nodeLink, panel, podCell, section, small } from "./parts.js";
import { count, duration, gib, hours, percent, podRef } from "./words.js";

export function wasteView(cluster) {
  const { idle, outsideUse, suspects, usage, usageNotes, isSearch } = cluster;
  const hasGaps = usage.some((row) => row.unmeasuredHours >= 0.05);
  return [
    section("Idle jobs", "They hold GPUs that they hardly use. The most wasted comes first.",
      panel(idle, isSearch ? "No idle job matches." : "No job is known to be idle.", {
        Pod: podCell,
        Node: (job) => nodeLink(job.node),
        Devices: (job) => job.gpus,
        "Average use": (job) => percent(job.averagePercent),
        Memory: (job) => gib(job.memoryUsedMiB),
        "Idle for": (job) => duration(job.idleSeconds),
        "GPU-hours wasted": (job) => el("b", hours(job.wastedGpuHours)),
      }, { key: podRef })),
    outsideUse.length > 0 && outsideUseSection(cluster),
    suspects.length > 0 && section("Suspects", "These pods see GPUs that they did not ask for.",
      panel(suspects, null, {
        Pod: podCell,
        Node: (job) => nodeLink(job.node),
        Sees: (job) => el("code", job.suspect),
      }, { key: podRef })),
    section("The last 7 days", "In GPU-hours. For other periods, run: gpupin usage",
      panel(usage, isSearch ? "No namespace matches." : "No usage is recorded.", {
        Namespace: (row) => (row.namespace ? el("b", row.namespace) : el("i.quiet", row.foreign ? "outside use" : "names hidden")),
        Held: (row) => hours(row.heldHours),
        Used: (row) => hours(row.usedHours),
        Idle: (row) => hours(row.idleHours),
        "Not measured": hasGaps && ((row) => hours(row.unmeasuredHours)),
        Borrowed: usage.some((row) => row.borrowedHours) && ((row) => hours(row.borrowedHours)),
        "Share used": shareUsed,
      }, { key: (row) => row.namespace }),
      usageNotes.map((note) => small(note))),
  ];
}

export function wasteAnswer({ idle, outsideUse }) {
  return [
    idle.length ? count(idle.length, "idle job") : "No idle job",
    outsideUse.length && `${outsideUse.length} in outside use`,
  ].filter(Boolean).join(", ");
}

function outsideUseSection({ outsideUse, now }) {
  return section("Outside use", "These GPUs are busy, but no pod holds them. Processes show to those who may list all pods.",
    panel(outsideUse, null, {
      Device: (use) => [deviceLink(use.uuid), small(use.model)],
      Node: (use) => nodeLink(use.node),
      "Busy for": (use) => (use.since ? duration(now - use.since) : "–"),
      Use: (use) => percent(use.percent),
      Memory: (use) => gib(use.memoryUsedMiB),
      Process: outsideUse.some((use) => use.processes) && processes,
      Suspects: outsideUse.some((use) => use.suspects.length)
        && ((use) => use.suspects.map((name) => el("p", name ?? hiddenName()))),
    }, { key: (use) => use.uuid }));
}

function processes(use) {
  return (use.processes ?? []).map(({ name, pid }) => el("p", name, el("span.quiet", ` pid ${pid}`)));
}

function shareUsed({ usedHours, idleHours }) {
  if (!(usedHours + idleHours)) return "–";
  const share = (100 * usedHours) / (usedHours + idleHours);
  return el("p.share.blue", el("progress", { max: 100, value: share, "aria-hidden": "true" }), percent(share));
}
