// The page's parts, from API rows. Text only ever goes in as text nodes, never as markup.

export const STATES = {
  free: ["○", "free", "nobody holds or uses it"],
  counted: ["●", "counted", "held by a pod that asked for any GPU"],
  "maybe-counted": ["◐", "unsure", "a pod here holds GPUs that are not known yet"],
  pinned: ["◆", "pinned", "held by a pod that named it"],
  foreign: ["▲", "foreign", "busy outside Kubernetes"],
  reserved: ["■", "reserved", "kept for named namespaces"],
  cordoned: ["⊘", "cordoned", "taken out of use"],
  lost: ["✕", "lost", "the driver cannot reach it"],
  faulty: ["!", "faulty", "the device plugin reports it unhealthy"],
};
const MAX_TABLE_ROWS = 200;

export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

const percent = (value) => (value === null ? "–" : `${Math.round(value)}%`);
const gib = (mib) => (mib === null ? "–" : `${(mib / 1024).toFixed(1)} GiB`);
const podName = (job) => (job.name ? `${job.namespace}/${job.name}` : el("i", "quiet", "name hidden"));
const shortResource = (name) => name.replace("nvidia.com/", "");

function table(rows, columns, whenEmpty) {
  if (!rows.length) return el("p", "quiet empty", whenEmpty);
  const line = (tag, cells) => el("tr", "", ...cells.map((cell) => el(tag, "", cell)));
  const cells = (row) => Object.values(columns).map((cell) => cell(row));
  const body = rows.slice(0, MAX_TABLE_ROWS).map((row) => line("td", cells(row)));
  const rest = rows.length - body.length;
  return el("div", "scroll",
    el("table", "", el("thead", "", line("th", Object.keys(columns))), el("tbody", "", ...body)),
    rest > 0 && el("p", "quiet empty", `and ${rest} more`));
}

export function legend(states) {
  return Object.entries(STATES)
    .filter(([state]) => states.has(state))
    .map(([state, [mark, word, meaning]]) =>
      el("span", "", el("b", `state ${state}`, `${mark} ${word}`), ` ${meaning}`));
}

export function roomCard([resource, room]) {
  const models = Object.entries(room.models).map(([model, each]) =>
    el("li", "", el("span", "", model), el("span", "", `${each.total}`)));
  const card = el("article", room.total ? "card" : "card none",
    el("h3", "", resource),
    el("p", "", el("strong", "", `${room.total}`), " free",
      room.total > 0 && el("span", "quiet", ` · up to ${room.largest} in one pod`)),
    el("ul", "quiet", ...models),
    !room.measured && el("p", "unmeasured", "? Not measured: some may be busy"));
  card.title = room.reason ?? "";
  return card;
}

function tile(gpu, idleDevices) {
  const [mark, word] = STATES[gpu.state];
  const isIdle = idleDevices.has(gpu.uuid);
  const bar = el("span", "bar");
  bar.style.width = `${gpu.percent ?? 0}%`;
  const element = el("span", `tile state ${gpu.state}`,
    el("b", "", `${mark} ${word}`),
    el("span", "figures",
      el("span", "", gpu.profile ?? (gpu.index === null ? gpu.uuid.slice(4, 10) : `#${gpu.index}`)),
      el("span", isIdle ? "idle" : "", isIdle ? "idle" : percent(gpu.percent))),
    bar);
  element.title = [gpu.uuid, gpu.model, `${percent(gpu.percent)}, ${gib(gpu.memoryUsedMiB)}`,
    ...gpu.holders].filter(Boolean).join("\n");
  return element;
}

function tiles(gpus, idleDevices) {
  const cards = Map.groupBy(gpus, (gpu) => gpu.parent ?? gpu.uuid);
  return [...cards.values()].map((devices) => {
    const [first] = devices;
    const slices = devices.filter((device) => device.parent);
    if (!slices.length && first.state !== "split") return tile(first, idleDevices);
    return el("span", "card-of-slices",
      el("span", "quiet", first.index === null ? "MIG" : `#${first.index} MIG`),
      ...slices.map((slice) => tile(slice, idleDevices)));
  });
}

export function nodeSummary(node, idleDevices) {
  const sum = (key) => node.rows.reduce((total, row) => total + row[key], 0);
  const remarks = new Set(node.rows.flatMap((row) => [
    row.unavailable, row.closed && `pins only: ${row.closed}`, !row.measured && "not measured",
  ]).filter(Boolean));
  return el("summary", "",
    el("span", "who", el("b", "", node.name), el("span", "quiet", node.rows[0]?.model ?? "")),
    el("span", "tiles", ...tiles(node.gpus, idleDevices)),
    el("span", "count", el("b", "", `${sum("free")} of ${sum("total")} free`),
      el("span", "quiet", [...remarks].join(" · "))));
}

export function nodeDetails(node) {
  return el("div", "details",
    table(node.jobs, {
      Pod: podName,
      Owner: (job) => job.owner ?? "–",
      Holds: (job) => `${job.gpus} by ${job.holds}`,
      Use: (job) => percent(job.percent),
      Memory: (job) => gib(job.memoryUsedMiB),
      "": (job) => job.idle && el("b", "idle", "idle"),
    }, "No GPU pods on this node."),
    table(node.gpus, {
      Device: (gpu) => el("code", "", gpu.uuid),
      State: (gpu) => (gpu.hidden ? `${gpu.state}, hidden by the relay (${gpu.hidden})` : gpu.state),
      Memory: (gpu) => `${gib(gpu.memoryUsedMiB)} of ${gib(gpu.memoryMiB)}`,
    }, "Its devices are not known: the node has no labels and no readings."));
}

export const idleTable = (jobs) => table(jobs, {
  Pod: podName,
  Node: (job) => job.node,
  GPUs: (job) => job.gpus,
  "Avg use": (job) => el("b", "idle", percent(job.averagePercent)),
  "Avg memory": (job) => percent(job.averageMemoryPercent),
}, "No job is known to be idle.");

export const waitingTable = (jobs) => table(jobs, {
  Pod: podName,
  Owner: (job) => job.owner ?? "–",
  "Asks for": (job) => `${job.gpus} by ${job.holds}`,
  Devices: (job) => el("code", "", job.devices.join(" ") || "any"),
}, "");

export const queueTable = ({ queues, notes }) => table(queues, {
  Queue: (queue) => el("span", "lines", queue.name,
    el("span", "quiet", [queue.cohort, queue.strategy].filter(Boolean).join(" · "))),
  Admitted: (queue) => queue.admitted,
  Reserving: (queue) => queue.reserving,
  Pending: (queue) => queue.pending,
  "Used of quota": (queue) => el("span", "lines", ...Object.entries(queue.resources).map(
    ([name, { used, quota }]) => el("span", "", `${used} of ${quota} ${shortResource(name)}`))),
}, `${notes.join(". ")}.`);
