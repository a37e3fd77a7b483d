// What can I start now?

import { el } from "./dom.js";
import { requesting } from "./manifests.js";
import { copyButton, empty, link, section } from "./parts.js";
import { timeline } from "./timeline.js";
import { count, isMig, number, shortResource } from "./words.js";

const GROUPS = {
  whole: ["Whole GPUs", "A pod gets all of its GPUs from one node."],
  mig: ["MIG slices", "Parts of a card, each with its own memory and cores."],
  shared: ["Shared GPUs", "A pod gets a replica, and shares the GPU with others."],
};

export function startView({ kinds, reservations, now }) {
  if (!kinds.length && !reservations.length) return empty("No node has GPUs. To see why, run: gpupin doctor");
  const groups = Map.groupBy(kinds, (kind) => kind.group);
  const cards = Object.entries(GROUPS)
    .filter(([group]) => groups.has(group))
    .map(([group, [title, hint]]) => section(title, hint, el("div.cards", groups.get(group).map(card))));
  return [cards, reservations.length > 0 && timeline(reservations, now)];
}

export function startAnswer({ kinds }) {
  // Where a resource has a line for any model, that one includes the others.
  const totals = (group) => [...Map.groupBy(kinds.filter((kind) => kind.group === group), (kind) => kind.resource).values()]
    .flatMap((lines) => (lines[0].model ? lines : [lines[0]]));
  const free = (group) => totals(group).reduce((sum, kind) => sum + kind.total, 0);
  const largest = Math.max(0, ...totals("whole").map((kind) => kind.largest));
  const doubt = kinds.every((kind) => kind.measured) ? "free" : "may be free";
  if (largest) return `${count(free("whole"), "GPU")} ${doubt}, up to ${largest} in a pod`;
  if (free("mig")) return `${count(free("mig"), "MIG slice")} ${doubt}`;
  return free("shared") ? `${count(free("shared"), "replica")} free` : "Nothing is free";
}

function card(kind) {
  const model = kind.model ?? "Any model";
  const title = isMig(kind.limit) ? shortResource(kind.limit).replace("mig-", "") : model;
  const tone = !kind.total ? "grey" : !kind.measured ? "unknown" : kind.group === "shared" ? "teal" : "green";
  const figure = (label, value, rest) => el("div", el("dt", label), el("dd", el("strong", number(value)), rest));
  const total = (label) => figure(label, kind.total, ` of ${number(kind.capacity)}`);
  const words = [kind.model, kind.group === "shared" ? "shared" : isMig(kind.limit) ? title : kind.group === "mig" && "slice"];
  // A replica that is free has the word "shared" already.
  if (kind.total && kind.group !== "shared") words.push(kind.measured ? "free" : "available");
  return el(`article.card.${tone}`, { "data-key": `${kind.resource} ${model}` },
    el("h3", title),
    el("p.quiet", title === model ? kind.resource : model),
    el("dl", kind.group === "shared"
      ? total("Free replicas")
      : [figure("Largest in one pod", kind.largest), total("Free in all")]),
    el("ul.remarks", remarks(kind).map((text) => el("li", text))),
    el("p.actions",
      copyButton("Copy YAML", requesting(kind), `that asks for ${title}`),
      link({ view: "nodes", q: words.filter(Boolean).join(" ") }, "Show nodes")));
}

function remarks(kind) {
  return [
    kind.borrowable && `${number(kind.borrowable)} more can be borrowed, with the annotation gpupin.io/borrow: "true".`,
    !kind.measured && "Not measured: some may be busy.",
    ...Object.entries(kind.tainted).map(([taint, free]) => `${number(free)} more are behind the taint “${taint}”.`),
    kind.anyModelOnly && `${number(kind.anyModelOnly)} are on mixed nodes, where a pod cannot select its model.`,
  ].filter(Boolean);
}
