// The four questions, and which view answers each.

import { address, linkTo } from "./address.js";
import { el } from "./dom.js";
import { findAnswer, jobsView } from "./jobs.js";
import { nodesView } from "./nodes.js";
import { empty, link } from "./parts.js";
import { startAnswer, startView } from "./start.js";
import { waitingAnswer, waitingView } from "./waiting.js";
import { wasteAnswer, wasteView } from "./waste.js";
import { count } from "./words.js";

// `lists` are those of the cluster in which a search may find something for that question.
const QUESTIONS = [
  { text: "What can I start now?", views: { start: startView }, answer: startAnswer, lists: ["kinds", "reservations"] },
  { text: "Where is my job or GPU?", views: { nodes: nodesView, jobs: jobsView }, answer: findAnswer, lists: ["nodes"] },
  { text: "Why does my pod wait?", views: { waiting: waitingView }, answer: waitingAnswer, lists: ["waiting", "refused", "queues"] },
  { text: "Who wastes GPUs?", views: { waste: wasteView }, answer: wasteAnswer, lists: ["idle", "outsideUse", "suspects", "usage", "usageByUser"] },
];

const firstView = (question) => Object.keys(question.views)[0];
const matches = (question, cluster) => question.lists.reduce((sum, name) => sum + cluster[name].length, 0);

// Until the reader picks a view, a search goes to the first question that it finds something for.
export function current(cluster) {
  const { view } = address();
  const chosen = QUESTIONS.find((question) => Object.hasOwn(question.views, view));
  if (chosen) return { question: chosen, view };
  const question = (cluster.isSearch && QUESTIONS.find((each) => matches(each, cluster))) || QUESTIONS[0];
  return { question, view: firstView(question) };
}

export function questions(cluster) {
  const shown = current(cluster).question;
  return QUESTIONS.map((question) => el("a", {
    href: linkTo({ view: firstView(question), q: address().q }),
    "data-address": "in-place",
    "aria-current": question === shown && "page",
  }, el("span", question.text), el("b", cluster.isSearch ? found(question, cluster) : question.answer(cluster))));
}

export function view(cluster, hidesNames) {
  const { question, view: name } = current(cluster);
  if (!cluster.isSearch || matches(question, cluster)) return question.views[name](cluster);
  const { q } = address();
  const others = QUESTIONS.filter((each) => matches(each, cluster));
  return el("div.panel",
    empty(`Nothing ${others.length ? "here " : ""}matches “${q.trim()}”.`, hidesNames && " Sign in to find a pod by its name."),
    others.map((each) => empty(link({ view: firstView(each), q }, `${found(each, cluster)} under “${each.text}”`))));
}

function found(question, cluster) {
  const amount = matches(question, cluster);
  return amount ? count(amount, "match", "matches") : "No match";
}
