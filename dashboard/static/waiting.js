// Why does my pod wait?

import { el } from "./dom.js";
import { badge, deviceLink, panel, podCell, section, small } from "./parts.js";
import { count, duration, number, podRef, shortResource } from "./words.js";

const MAX_REASONS = 4;

export function waitingView({ waiting, queues, queueNotes, now, isSearch }) {
  return [
    section("Waiting pods", "By priority, then the oldest first.",
      panel(waiting, isSearch ? "No waiting pod matches." : "No pod waits for a GPU.", {
        Pod: podCell,
        "Asks for": asksFor,
        Waiting: (pod) => [pod.since ? duration(now - pod.since) : "–", small(pod.priority !== 0 && `priority ${pod.priority}`)],
        Why: why,
      }, { key: podRef })),
    section("Queues", "A Job that Kueue has not admitted has no pod yet, and shows only here.",
      panel(queues, queueNotes.join(". ") || "No queue matches.", {
        Queue: (queue) => [el("b", queue.name), small([queue.cohort, queue.strategy].filter(Boolean).join(" · "))],
        State: (queue) => (queue.stopped ? [badge("red", "stopped"), small(queue.stopped)] : badge("grey", "active")),
        Pending: (queue) => number(queue.pending),
        Admitted: (queue) => [number(queue.admitted), small(onlyReserved(queue))],
        Quota: (queue) => Object.entries(queue.resources).map(quota),
      }, { key: (queue) => queue.name }),
      queues.length > 0 && queueNotes.map((note) => small(note))),
  ];
}

export function waitingAnswer({ waiting, queues }) {
  const queued = queues.reduce((sum, queue) => sum + queue.pending, 0);
  const stopped = queues.filter((queue) => queue.stopped).length;
  return [
    waiting.length ? count(waiting.length, "pod waits", "pods wait") : "No pod waits",
    stopped ? `${count(stopped, "queue")} stopped` : queued && `${number(queued)} queued`,
  ].filter(Boolean).join(", ");
}

function asksFor(pod) {
  return [
    Object.entries(pod.resources).map(([name, amount]) => el("p", `${amount} × ${name}`)),
    pod.pins.length > 0 && el("p.list", "pin", pod.pins.map(deviceLink)),
    pod.selector.map((rule) => small(rule)),
  ];
}

function why({ reasons, holders, schedulerMessage, line }) {
  const shown = reasons.slice(0, MAX_REASONS);
  const remedies = new Set(shown.map((reason) => reason.remedy));
  // Otherwise the scheduler only repeats gpupin's reasons.
  const addsSomething = reasons.some((reason) => ["not-the-gpus", "node-unavailable"].includes(reason.code));
  return [
    line && el("p", line.summary),
    shown.map((reason) => el("p", reason.cause)),
    small(reasons.length > shown.length && `and ${count(reasons.length - shown.length, "more reason")}`),
    small(holders.length > 0 && `Held by ${holders.map((name) => name ?? "a pod whose name is hidden").join(", ")}`),
    [...remedies].map((remedy) => small(remedy)),
    small(addsSomething && schedulerMessage && `The scheduler says: ${schedulerMessage}`),
  ];
}

// Kueue counts the admitted among those that have reserved quota.
function onlyReserved({ reserving, admitted }) {
  return reserving > admitted && `${number(reserving - admitted)} more have quota reserved`;
}

function quota([resource, { used, quota, borrowed }]) {
  const own = `${number(used - borrowed)} of ${number(quota)} ${shortResource(resource)}`;
  return el("p", own, borrowed > 0 && `, and ${number(borrowed)} borrowed`);
}
