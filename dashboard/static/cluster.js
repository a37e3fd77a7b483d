// Joins the reports into the lists that the views show.

const byName = new Intl.Collator("en", { numeric: true }).compare;

export function clusterOf(reports) {
  const jobs = reports.jobs.jobs.filter((job) => job.node);
  return {
    now: reports.status.now,
    kinds: Object.entries(reports.availability.resources).flatMap(kindsOf),
    nodes: nodesOf(reports.nodes.nodes, reports.gpus.gpus, jobs),
    jobs: jobs.filter((job) => job.gpus),
    waiting: reports.waiting.waiting,
    queues: reports.queues.queues,
    reservations: reports.reservations.reservations.filter((each) => each.phase !== "Ended"),
    idle: jobs.filter((job) => job.idle).sort((a, b) => b.wastedGpuHours - a.wastedGpuHours),
    outsideUse: reports.jobs.outsideUse,
    suspects: jobs.filter((job) => job.suspect),
    usage: reports.usage.usage,
    queueNotes: reports.queues.notes,
    usageNotes: reports.usage.notes,
  };
}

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
