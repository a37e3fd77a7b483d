// Why does my pod wait?

import { address, withRow } from "./address.js";
import { el } from "./dom.js";
import { badge, deviceLink, figure, hiddenName, panel, podCell, section, small } from "./parts.js";
import { count, duration, number, podRef, shortResource } from "./words.js";

export function waitingView({ waiting, refused, queues, queueNotes, now, isSearch }) {
  return [
    section("Waiting pods", "By priority, then the oldest first.",
      panel(waiting, isSearch ? "No waiting pod matches." : "No pod waits for a GPU.", {
        Pod: podCell,
        "Asks for": asksFor,
        Waiting: waitedFor(now),
        Why: why,
      }, { key: podRef })),
    refused.length > 0 && section("Workloads that cannot create a pod", "Their controllers keep trying.",
      panel(refused, null, {
        Workload: (each) => (each.workload ? [el("b", each.workload), small(each.namespace)] : hiddenName()),
        "Asks for": asksFor,
        Waiting: waitedFor(now),
        Why: (each) => each.summary,
      })),
    section("Queues", "A Job that Kueue has not admitted has no pod yet, and shows only here.",
      panel(queues, queueNotes.join(". ") || "No queue matches.", {
        Queue: (queue) => [el("b", queue.name), small([queue.cohort, queue.strategy].filter(Boolean).join(" · "))],
        State: (queue) => (queue.stopped ? [badge("red", "stopped"), small(queue.stopped)] : badge("grey", "active")),
        Pending: figure("pending"),
        Admitted: [(queue) => [number(queue.admitted), small(onlyReserved(queue))], (queue) => queue.admitted],
        Quota: quotas,
      }, { key: (queue) => queue.name }),
      queues.length > 0 && queueNotes.map((note) => small(note))),
  ];
}

export function waitingAnswer({ waiting, refused, queues }) {
  const queued = queues.reduce((sum, queue) => sum + queue.pending, 0);
  const stopped = queues.filter((queue) => queue.stopped).length;
  return [
    waiting.length ? count(waiting.length, "pod waits", "pods wait") : !refused.length && "No pod waits",
    refused.length && `${count(refused.length, "workload")} refused`,
    stopped ? `${count(stopped, "queue")} stopped` : queued && `${number(queued)} queued`,
  ].filter(Boolean).join(", ");
}

const waitedFor = (now) => [
  ({ since, priority }) => [since ? duration(now - since) : "–", small(Boolean(priority) && `priority ${priority}`)],
  ({ since }) => since && now - since,
];

function asksFor(pod) {
  return [
    Object.entries(pod.resources).map(([name, amount]) => el("p", `${amount} × ${name}`)),
    pod.pins.length > 0 && el("p.list", "pin", pod.pins.map(deviceLink)),
    pod.selector?.map((rule) => small(rule)),
  ];
}

// In an upgrade, an older server may answer without `summary`.
function why(pod) {
  const { summary = "", reasons, schedulerMessage, line, canStart } = pod;
  const [never, telling] = [true, false].map((wanted) => reasons.filter((each) => Boolean(each.neverFits) === wanted));
  const further = telling.filter((each) => !summary.includes(each.cause.slice(0, -1)));
  const remedies = new Set((canStart === false ? never.slice(0, 1) : telling).map((each) => each.remedy));
  // Otherwise the scheduler only repeats gpupin's reasons.
  const addsSomething = reasons.some((each) => ["not-the-gpus", "claim"].includes(each.code));
  return [
    el("p", canStart === false && [badge("red", "never"), " "], summary),
    further.map((each) => small(each.cause)),
    small(line?.summary),
    [...remedies].map((remedy) => small(remedy)),
    small(addsSomething && schedulerMessage && `The scheduler says: ${schedulerMessage}`),
    never.length > 0 && canStart !== false && neverFitting(`never ${podRef(pod) ?? pod.since}`, never),
  ];
}

function neverFitting(row, reasons) {
  const isOpen = address().open.includes(row);
  return el("details.never", { open: isOpen },
    el("summary", { "data-href": withRow(row, !isOpen, false) }, "Nodes that could never take it"),
    isOpen && reasons.map((each) => small(each.cause)));
}

// Kueue counts the admitted among those that have reserved quota.
function onlyReserved({ reserving, admitted }) {
  return reserving > admitted && `${number(reserving - admitted)} more have quota reserved`;
}

// One flavor can be full while another is empty.
function quotas({ flavors, resources }) {
  const all = Object.entries(flavors ?? {});
  if (all.length < 2) return Object.entries(resources).map((each) => quota(each));
  return all.flatMap(([flavor, own]) => Object.entries(own).map((each) => quota(each, flavor)));
}

function quota([resource, { used, quota, borrowed }], flavor) {
  const own = `${number(used - borrowed)} of ${number(quota)} ${shortResource(resource)}`;
  return el("p", flavor && el("span.quiet", `${flavor}: `), own, borrowed > 0 && `, and ${number(borrowed)} borrowed`);
}
