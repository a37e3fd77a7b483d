// The reservations of the next two weeks. The bars are SVG, since the page allows no inline style.

import { el } from "./dom.js";
import { badge, link, paged, section, small } from "./parts.js";
import { time } from "./words.js";

const DAYS = 14;
const MIN_WIDTH = 0.3; // percent, so that one hour shows on a phone

export function timeline(reservations, now) {
  // Local midnights, which are not always 24 hours apart.
  const today = new Date(now * 1000);
  const days = Array.from({ length: DAYS + 1 }, (_, at) => new Date(today.getFullYear(), today.getMonth(), today.getDate() + at));
  const [first, last] = [days[0] / 1000, days[DAYS] / 1000];
  const at = (seconds) => 100 * Math.min(1, Math.max(0, (seconds - first) / (last - first)));

  const heading = el("div.booking", el("span"), el("p.days", days.slice(0, DAYS).map((day) =>
    el("span", el("span", day.toLocaleDateString([], { weekday: "short" })), el("b", day.getDate())))));
  const bar = (period) => {
    const [x, end] = [at(period.since ?? now), at(period.until ?? last)];
    return x < 100 && el("rect", { x: `${x}%`, width: `${Math.max(MIN_WIDTH, end - x)}%`, y: "20%", height: "60%", rx: 2 },
      el("title", span(period)));
  };
  const rule = (tag, seconds) => el(tag, { x1: `${at(seconds)}%`, x2: `${at(seconds)}%`, y2: "100%" });
  const row = (each) => el(`div.booking.${each.problem ? "red" : each.lend ? "teal" : "violet"}`, { "data-key": each.name },
    about(each),
    el("svg", { role: "img", "aria-label": each.periods.slice(0, 3).map(span).join("; ") || "Not in the next two weeks" },
      days.map((day) => rule("line", day / 1000)), each.periods.map(bar), rule("line.now", now)));

  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return section("Reservations", `The next two weeks, in ${zone}. The figures above leave out what is reserved now.`,
    paged(reservations, (some) => el("div.panel", heading, some.map(row))));
}

function about(each) {
  return el("div",
    el("p",
      each.devices.length ? link({ view: "nodes", q: each.name }, el("b", each.name)) : el("b", each.name),
      each.lend && [" ", badge("teal", "lends")],
      each.problem && [" ", badge("red", "falls short")],
      each.pinsOnly && [" ", badge("grey", "pins only")]),
    small(`${each.asksFor}, for ${each.namespaces.join(", ") || "other namespaces"}`, each.reason && `: ${each.reason}`),
    small(`${each.phase ?? "New"} · ${span({ since: each.phase === "Active" ? null : each.start, until: each.end })}`),
    small(each.problem));
}

function span({ since, until }) {
  return [since && `from ${time(since)}`, until ? `until ${time(until)}` : "with no end"].filter(Boolean).join(" ");
}
