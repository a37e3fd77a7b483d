// The parts that several views use.

import { PAGE_SIZE, address, linkTo } from "./address.js";
import { el } from "./dom.js";
import { byName, number, podRef, shortUuid } from "./words.js";

const SHORT_TEXT = 24; // characters

export const link = (to, ...children) => el("a", { href: linkTo(to), "data-address": true }, ...children);
export const nodeLink = (name) => link({ view: "nodes", q: name }, name);
export const deviceLink = (uuid) => link({ view: "nodes", q: uuid }, el("code", shortUuid(uuid)));
export const badge = (tone, text) => el(`span.badge.${tone}`, text);
export const small = (...children) => children.some(Boolean) && el("small", ...children);
export const empty = (...children) => el("p.empty", ...children);
export const hiddenName = () => el("i.quiet", "name hidden");
export const podCell = (pod) => [pod.name ? el("b", podRef(pod)) : hiddenName(), small([pod.owner, pod.user].filter(Boolean).join(" · "))];

export function section(title, hint, ...children) {
  return el("section", { "data-key": title }, el("div.heading", el("h2", title), hint && el("p.quiet", hint)), children);
}

export function copyButton(label, text, what) {
  return el("button.copy", { "data-action": "copy", "data-text": text, "aria-label": `${label} ${what}` }, label);
}

// The first rows, and a link to more. Drawing them all would slow every refresh.
export function paged(rows, draw) {
  const now = address();
  const href = linkTo({ ...now, rows: now.rows + 2 * PAGE_SIZE });
  return [
    draw(rows.slice(0, now.rows)),
    rows.length > now.rows && el("a.more", { href, "data-address": "in-place" },
      `Show more (${number(now.rows)} of ${number(rows.length)} shown)`),
  ];
}

// `columns` has a function for each heading, or false to leave that column out. A column is sorted
// by its text, unless it is a pair of that function and one that gives a number.
// On a narrow screen each row becomes a list, with the headings beside the cells.
export function table(rows, columns, { key = () => null, isMarked = () => false } = {}) {
  const shown = Object.entries(columns).filter(([, column]) => column);
  const line = (row) => el("tr", { "data-key": key(row), class: isMarked(row) && "marked" },
    shown.map(([heading, column]) => cell(heading, el("div", [[column].flat()[0](row)]))));
  return el("table", el("thead", el("tr", shown.map(header))), el("tbody", sorted(rows, columns).map(line)));
}

// A figure is first sorted with the largest on top, and a text from A.
function header([heading, column]) {
  const now = address();
  const [first, second] = Array.isArray(column) ? [`-${heading}`, heading] : [heading, `-${heading}`];
  const order = now.sort === heading ? "ascending" : now.sort === `-${heading}` && "descending";
  const href = linkTo({ ...now, sort: now.sort === first ? second : first });
  return el("th", { "aria-sort": order }, el("a", { href, "data-address": "in-place" }, heading));
}

function sorted(rows, columns) {
  const sort = address().sort ?? "";
  const heading = sort.replace(/^-/, "");
  const column = Object.hasOwn(columns, heading) && columns[heading];
  if (!column) return rows;
  const [valueOf, compare] = Array.isArray(column)
    ? [(row) => column[1](row) ?? -1, (a, b) => a - b]
    : [(row) => el("div", [column(row)]).textContent, byName];
  const sign = sort === heading ? 1 : -1;
  return rows.map((row) => [valueOf(row), row]).sort(([a], [b]) => sign * compare(a, b)).map(([, row]) => row);
}

// A column that shows a field in words, and is sorted by its value.
export const figure = (field, inWords = number) => [(row) => inWords(row[field]), (row) => row[field]];

function cell(heading, content) {
  return el(content.textContent.length <= SHORT_TEXT ? "td.short" : "td", { "data-heading": heading }, content);
}

export function panel(rows, whenEmpty, columns, options) {
  if (!rows.length) return el("div.panel", empty(whenEmpty));
  return paged(sorted(rows, columns), (some) => el("div.panel", table(some, columns, options)));
}
