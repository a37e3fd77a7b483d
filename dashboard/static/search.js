// Narrows every list to what the search matches.

import { podRef, statusOf } from "./words.js";

// Fewer digits would let a node's name, such as gpu-20, find other nodes' UUIDs.
const UUID_PART = /^(?:(?:gpu|mig)-)?[0-9a-f]{6}[0-9a-f-]*$|^[0-9a-f]{4}-[0-9a-f-]{4,}$/;
const KIND_OF_POD = /^(?:po|pods?)\//;

export const namespaceIn = (query) => query.toLowerCase().match(/(?:^|[\s,])(?!po\/|pods?\/)([a-z0-9-]+)\//)?.[1];

// Commas part the alternatives, and each of those has words that must all match.
export function search(cluster, query) {
  const alternatives = query.toLowerCase().split(",")
    .map((part) => part.split(/\s+/).map((word) => word.replace(KIND_OF_POD, "")).filter(Boolean))
    .filter((words) => words.length)
    .map((words) => words.map((word) => testFor(word, cluster)));
  if (!alternatives.length) return { ...cluster, marked: new Set(), isSearch: false };
  const matches = ({ texts, node, uuids = [] }) => {
    const terms = { text: [node, ...texts].flat(2).filter(Boolean).join(" ").toLowerCase(), node, uuids };
    return alternatives.some((tests) => tests.every((test) => test(terms)));
  };
  const only = (name, termsOf) => cluster[name].filter((each) => matches(termsOf(each)));

  const marked = new Set();
  const nodes = cluster.nodes.filter((node) => {
    if (matches({ node: node.name, texts: [...remarksOn(node), node.models.length === 1 && node.models[0]] })) return true;
    const found = [
      ...node.jobs.filter((job) => matches(ofJob(job))),
      ...node.gpus.filter((gpu) => matches(ofGpu(gpu, node))),
    ];
    found.forEach((each) => marked.add(each));
    return found.length;
  });
  return {
    ...cluster,
    isSearch: true,
    marked,
    nodes,
    kinds: only("kinds", (kind) => ({ texts: [kind.model, kind.resource, kind.group, kind.group === "mig" && "slice"] })),
    jobs: only("jobs", ofJob),
    idle: only("idle", ofJob),
    suspects: only("suspects", ofJob),
    waiting: only("waiting", (pod) => ({
      uuids: pod.pins,
      texts: ["waiting pending", podRef(pod), pod.owner, Object.keys(pod.resources), pod.selector, pod.reasons.map((each) => each.code)],
    })),
    refused: only("refused", (each) => ({
      uuids: each.pins,
      texts: ["refused", each.workload && `${each.namespace}/${each.workload}`, Object.keys(each.resources)],
    })),
    queues: only("queues", (queue) => ({
      texts: ["queue", queue.name, queue.cohort, queue.stopped && "stopped", Object.keys(queue.resources)],
    })),
    reservations: only("reservations", (each) => ({
      uuids: each.devices,
      texts: ["reservation reserved", each.name, each.namespaces, each.asksFor, each.reason],
    })),
    outsideUse: only("outsideUse", (use) => ({
      node: use.node,
      uuids: [use.uuid],
      texts: ["outside use foreign", use.model, use.suspects, (use.processes ?? []).map((each) => [each.name, each.user])],
    })),
    usage: only("usage", ofUsage),
    usageByUser: only("usageByUser", ofUsage),
    usageByModel: only("usageByModel", ofUsage),
  };
}

// A word matches the start of a word. But a node's name or a model's word means just that one:
// gpu-2 is not gpu-20, and an L4 is no L40S.
function testFor(word, cluster) {
  if (cluster.nodes.some((node) => node.name === word)) return (terms) => terms.node === word;
  const isModel = cluster.kinds.some((kind) => kind.model?.toLowerCase().split(/[^a-z0-9]+/).includes(word));
  const pattern = new RegExp(`(?<![a-z0-9])${word.replace(/\W/g, "\\$&")}${isModel ? "(?![a-z0-9])" : ""}`);
  const isOfUuid = (uuid) => [word, `gpu-${word}`, `mig-${word}`].some((start) => uuid.startsWith(start)) || uuid.endsWith(word);
  const mayBeUuid = UUID_PART.test(word);
  return ({ text, uuids }) => pattern.test(text) || (mayBeUuid && uuids.some((uuid) => isOfUuid(uuid.toLowerCase())));
}

const remarksOn = (node) => node.rows.flatMap((row) => [row.unavailable, !row.measured && "not measured unmeasured"]);

const ofUsage = (row) => ({ texts: [row.namespace, row.user, row.model, row.foreign && "outside use foreign"] });

const ofJob = (job) => ({
  node: job.node,
  uuids: job.devices,
  texts: [
    podRef(job), job.owner, job.user, job.models, job.idle && "idle", job.suspect && "suspect",
    job.reservation, job.borrowed && "borrowed", job.sickDevices?.length && "sick",
  ],
});

const ofGpu = (gpu, node) => ({
  node: node.name,
  uuids: [gpu.uuid],
  texts: [
    remarksOn(node), gpu.model, gpu.resource, gpu.profile, gpu.holders, gpu.status, statusOf(gpu).word, gpu.health,
    gpu.cordoned && "cordoned", gpu.idle && "idle", gpu.hidden && "hidden", gpu.kind,
    ["free", "unmeasured"].includes(gpu.status) && "available", gpu.nvlinkTo.length && "nvlink", gpu.reservation, gpu.borrowed && "borrowed",
  ],
});
