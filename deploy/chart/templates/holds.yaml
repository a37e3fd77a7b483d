{{- if ne .Values.routing "none" }}
# The extender lists here which nodes it keeps for which waiting pods. Everyone may read that.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpupin.metadata" (list . "holds") | nindent 2 }}
---
# And here, by UID, whom it evicts for which pod.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpupin.metadata" (list . "plans") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupin.metadata" (list . "holds") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpupin-holds, gpupin-plans], verbs: [patch]}
{{ include "gpupin.binding" (list . (eq .Values.routing "dedicated" | ternary "scheduler" "extender") "holds" "Role" "gpupin-holds") }}
{{- end }}
