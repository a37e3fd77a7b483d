{{- if not .Values.relay }}
{{- fail "this release has new values, which --reuse-values leaves out. Use --reset-then-reuse-values." }}
{{- end }}
# Every service reads this, and so does the gpupin command, so that they all count alike.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupin
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpupin.selector" (list . "settings") | nindent 4 }}
data:
  {{- include "gpupin.settings" . | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupin.metadata" (list . "settings") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpupin], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpupin-holds], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpupin.metadata" (list . "settings") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpupin-settings}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
