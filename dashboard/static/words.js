// How figures and states are written.

// By a device's status: its word, its colour and its meaning.
export const STATUSES = {
  free: ["free", "green", "a new pod can have it"],
  shared: ["shared", "teal", "time-sliced, with a replica free"],
  "pin-only": ["pin only", "grey", "a pin can get it, a request cannot"],
  tainted: ["tainted", "grey", "only for pods that tolerate its node's taint"],
  counted: ["in use", "blue", "held by a request"],
  pinned: ["pinned", "violet", "held by its UUID"],
  foreign: ["outside use", "amber", "busy, but no pod holds it"],
  "maybe-counted": ["maybe held", "unknown", "a pod here has, or just had, GPUs that are not known"],
  unsure: ["unsure", "unknown", "the node offers fewer than look free"],
  unmeasured: ["unknown", "unknown", "no recent reading"],
  unavailable: ["unavailable", "grey", "its node gives it to no new pod"],
  held: ["held", "grey", "kept for a large pod that has waited long"],
  reserved: ["reserved", "grey", "kept for some namespaces"],
  "device-tainted": ["tainted", "grey", "only for claims that tolerate its taint"],
  cordoned: ["cordoned", "grey", "taken out of use"],
  split: ["split", "grey", "in MIG mode"],
  sick: ["sick", "red", "it has a fault"],
  faulty: ["faulty", "red", "the device plugin reports it unhealthy"],
  lost: ["lost", "red", "the driver cannot reach it"],
};

// During an upgrade, a newer server may send a status that this page does not know.
export function statusOf(gpu) {
  const [word, tone] = STATUSES[gpu.status] ?? [gpu.status, "grey"];
  return { word, tone };
}

const NONE = "–";

export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const number = (value) => value.toLocaleString("en");
export const count = (amount, one, many = `${one}s`) => `${number(amount)} ${amount === 1 ? one : many}`;
export const percent = (value) => (value === null ? NONE : `${Math.round(value)}%`);
export const gib = (mib) => (mib === null ? NONE : `${(mib / 1024).toFixed(1)} GiB`);
export const hours = (value) => (value === null ? NONE : number(Number(value.toFixed(value < 10 ? 1 : 0))));
export const shortUuid = (uuid) => uuid.slice(0, "GPU-7dfa7b70".length);
export const shortResource = (name) => name.replace("nvidia.com/", "");
export const isMig = (resource) => resource.startsWith("nvidia.com/mig-");
export const podRef = (pod) => pod.name && `${pod.namespace}/${pod.name}`;

export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return "under 1 min";
  if (minutes < 120) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}

export function time(unixSeconds) {
  const date = new Date(unixSeconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}
