// The devices of a node whose row is open.

import { el } from "./dom.js";
import { pinning } from "./manifests.js";
import { badge, copyButton, figure, hiddenName, small, table } from "./parts.js";
import { gib, percent, shortUuid, statusOf, time } from "./words.js";

export function deviceTable(node, marked) {
  const { gpus } = node;
  const cards = gpus.filter((gpu) => !gpu.parent);
  return table(gpus, {
    Index: (gpu) => [gpu.index ?? "–", gpu.profile && ` · MIG ${gpu.profile}`, small(node.models.length > 1 && gpu.model)],
    UUID: (gpu) => el("code.uuid", gpu.uuid),
    State: state,
    Holder: (gpu) => (gpu.holders.length ? gpu.holders.map((name) => el("p", name ?? hiddenName())) : "–"),
    Use: figure("percent", percent),
    Memory: [memory, (gpu) => gpu.memoryUsedMiB],
    "NVLink to": gpus.some((gpu) => gpu.nvlinkTo.length) && ((gpu) => links(gpu, cards.length)),
    Copy: (gpu) => el("p.actions", copyButtons(gpu)),
  }, { key: (gpu) => gpu.uuid, isMarked: (gpu) => marked.has(gpu) });
}

const memory = (gpu) => [gib(gpu.memoryUsedMiB), gpu.memoryMiB && el("span.quiet", ` of ${gib(gpu.memoryMiB)}`)];

function state(gpu) {
  const { word, tone } = statusOf(gpu);
  const { fault, cordon, reservedFor } = gpu;
  const since = (event) => (event?.since ? ` since ${time(event.since)}` : "");
  const remarks = [
    word !== "held" && gpu.statusReason,
    gpu.replicas && `${gpu.replicas} replicas`,
    fault && [`${fault.cause}${since(fault)}`, fault.advice].filter(Boolean).join(": "),
    gpu.cordoned && (cordon || word !== "cordoned") && `cordoned${since(cordon)}${cordon?.reason ? `: ${cordon.reason}` : ""}`,
    reservedFor && `reserved for ${reservedFor.join(", ") || "other namespaces"}`,
    gpu.reservation && `reservation ${gpu.reservation}${gpu.lends ? ", which lends" : ""}`,
    gpu.heldSince && `held for a large pod since ${time(gpu.heldSince)}`,
    gpu.taints?.length > 0 && `tainted ${gpu.taints.join(", ")}`,
    gpu.hidden && `hidden from the kubelet (${gpu.hidden})`,
  ];
  const flags = [gpu.health === "degraded" && "degraded", gpu.idle && "idle", gpu.borrowed && "borrowed"].filter(Boolean);
  return [badge(tone, word), flags.map((flag) => [" ", badge("amber", flag)]), remarks.map((text) => small(text))];
}

function links({ nvlinkTo }, cards) {
  return cards > 2 && nvlinkTo.length === cards - 1 ? "all" : nvlinkTo.join(", ") || "–";
}

function copyButtons(gpu) {
  // A slice that only Prometheus tells of goes by its card's UUID and a number.
  if (gpu.uuid.includes("/")) return null;
  const name = shortUuid(gpu.uuid);
  return [
    copyButton("UUID", gpu.uuid, `of ${name}, copy`),
    gpu.pinnable && copyButton("YAML", pinning(gpu), `that pins ${name}, copy`),
  ];
}

// One line for all the cards of which the same is true.
export function profileNotes(gpus) {
  const cards = gpus.filter((gpu) => gpu.unusedProfiles.length);
  return [...Map.groupBy(cards, (gpu) => gpu.unusedProfiles.join(", "))].map(([profiles, same]) =>
    el("p.profiles", `MIG profiles supported but not in use on ${same.map((gpu) => `#${gpu.index}`).join(", ")}: ${profiles}`));
}
