// Pods to copy. Each prints the GPU that it got, and ends.

import { shortResource, shortUuid } from "./words.js";

// A JSON string is a YAML string too, so no model's name can break out of its value.
const quote = JSON.stringify;

export function pinning({ uuid, tolerations }) {
  return pod(shortUuid(uuid), { tolerations }, ["env:", "  - name: NVIDIA_VISIBLE_DEVICES", `    value: ${quote(uuid)}`]);
}

export function requesting(kind) {
  const name = `${kind.model ?? "any"} ${kind.group} ${shortResource(kind.resource)}`;
  return pod(name, kind, ["resources:", "  limits:", `    ${quote(kind.limit)}: 1`]);
}

// It has a name and no generateName, which kubectl apply refuses.
function pod(words, { annotations = {}, nodeSelector = {}, avoidNodes = [], tolerations }, container) {
  const name = `try ${words}`.toLowerCase().slice(0, 63).match(/[a-z0-9]+/g).join("-");
  const block = (key, lines) => (lines.length ? [`  ${key}:`, ...lines.map((line) => `    ${line}`)] : []);
  const pairs = (map) => Object.entries(map).map(([key, value]) => `${key}: ${quote(value)}`);
  const toleration = ({ key, value }) => `- {key: ${quote(key)}, value: ${quote(value)}}`;
  return [
    "apiVersion: v1",
    "kind: Pod",
    "metadata:",
    `  name: ${name}`,
    ...block("annotations", pairs(annotations)),
    "spec:",
    "  restartPolicy: Never",
    ...block("nodeSelector", pairs(nodeSelector)),
    ...block("affinity", avoidNodes.length ? avoiding(avoidNodes) : []),
    ...block("tolerations", [...new Set(tolerations.map(toleration))]),
    ...block("containers", [
      "- name: main",
      "  image: ubuntu:24.04",
      "  command: [nvidia-smi, -L]",
      ...container.map((line) => `  ${line}`),
    ]),
    "",
  ].join("\n");
}

// Kubernetes takes only one name in each requirement.
const avoiding = (nodes) => [
  "nodeAffinity:",
  "  requiredDuringSchedulingIgnoredDuringExecution:",
  "    nodeSelectorTerms:",
  "      - matchFields:",
  ...nodes.map((node) => `          - {key: metadata.name, operator: NotIn, values: [${quote(node)}]}`),
];
