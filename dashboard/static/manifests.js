// Pods to copy. Each prints the GPU that it got, and ends.

// A JSON string is a YAML string too, so no model's name can break out of its value.
const quote = JSON.stringify;

export function pinning(uuid, tolerations) {
  return pod({ tolerations }, ["env:", "  - name: NVIDIA_VISIBLE_DEVICES", `    value: ${quote(uuid)}`]);
}

export function requesting(kind) {
  return pod(kind, ["resources:", "  limits:", `    ${quote(kind.limit)}: 1`]);
}

function pod({ annotations = {}, nodeSelector = {}, tolerations }, container) {
  const block = (name, lines) => (lines.length ? [`  ${name}:`, ...lines.map((line) => `    ${line}`)] : []);
  const pairs = (map) => Object.entries(map).map(([key, value]) => `${key}: ${quote(value)}`);
  const toleration = ({ key, value }) => `- {key: ${quote(key)}, value: ${quote(value)}}`;
  return [
    "apiVersion: v1",
    "kind: Pod",
    "metadata:",
    "  generateName: gpu-",
    ...block("annotations", pairs(annotations)),
    "spec:",
    "  restartPolicy: Never",
    ...block("nodeSelector", pairs(nodeSelector)),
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
