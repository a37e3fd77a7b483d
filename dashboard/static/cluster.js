// Joins the reports into the lists that the views show.

import { byName } from "./words.js";

export function clusterOf(reports) {
  const { gpus } = reports.gpus;
  const modelOf = new Map([...gpus.map((gpu) => [gpu.uuid, gpu.model]), ...reports.nodes.nodes.map((row) => [row.name, row.model])]);
  const modelsOf = (job) => [...new Set((job.devices.length ? job.devices : [job.node]).map((key) => modelOf.get(key)))];
  const jobs = reports.jobs.jobs.filter((job) => job.node).map((job) => ({ ...job, models: modelsOf(job) }));
  return {
    now: reports.status.now,
    kinds: Object.entries(reports.availability.resources).flatMap(kindsOf),
    nodes: nodesOf(reports.nodes.nodes, gpus, jobs),
    jobs: jobs.filter((job) => job.gpus),
    waiting: reports.waiting.waiting,
    refused: reports.waiting.refused ?? [],
    queues: reports.queues.queues,
    reservations: reports.reservations.reservations.filter((each) => each.phase !== "Ended"),
    idle: jobs.filter((job) => job.idle).sort((a, b) => b.wastedGpuHours - a.wastedGpuHours),
    outsideUse: reports.jobs.outsideUse,
    suspects: jobs.filter((job) => job.suspect),
    knowsIdle: reports.jobs.idleKnown ?? true,
    usage: byWaste(reports.usage.usage),
    usageByUser: byWaste(reports.usage.byUser ?? []),
    usageByModel: byWaste(reports.usage.byModel ?? []),
    knowsUsage: reports.usage.known ?? true,
    queueNotes: reports.queues.notes,
    usageNotes: reports.usage.notes,
  };
}

const byWaste = (rows) => rows.toSorted((a, b) => b.idleHours - a.idleHours);

// What a pod can ask for: the same lines as in `gpupin free`.
// In an upgrade, an older server may answer without `kinds`.
function kindsOf([resource, room]) {
  return Object.entries(room.kinds ?? {}).flatMap(([kind, ofAnyModel]) => {
    const group = kind === "slice" ? "mig" : kind;
    const limit = room.limit ?? resource;
    const lines = Object.entries(room.models)
      .filter(([, each]) => each.kinds[kind])
      .map(([model, each]) => ({ ...each.kinds[kind], resource, limit, group, model }));
    const anyModelOnly = kind === Object.keys(room.kinds)[0] && room.anyModelOnly;
    const any = { ...ofAnyModel, resource, limit, group, model: null, anyModelOnly };
    return lines.length > 1 && kind !== "shared" ? [any, ...lines] : lines;
  });
}

function nodesOf(rows, gpus, jobs) {
  const rowsOn = Map.groupBy(rows, (row) => row.name);
  const gpusOn = Map.groupBy(gpus, (gpu) => gpu.node);
  const jobsOn = Map.groupBy(jobs, (job) => job.node);
  return [...new Set([...rowsOn.keys(), ...gpusOn.keys()])].sort(byName).map((name) => {
    const [rows, gpus, jobs] = [rowsOn, gpusOn, jobsOn].map((on) => on.get(name) ?? []);
    const models = [...new Set((gpus.length ? gpus : rows).map((each) => each.model).filter(Boolean))];
    return { name, models, rows, gpus, jobs };
  });
}
