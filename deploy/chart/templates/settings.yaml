# Every service reads this, and so does the gpupin command, so that they all count alike.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupin
  namespace: {{ include "gpupin.namespace" . }}
  labels:
    {{- include "gpupin.labels" (list . "settings") | nindent 4 }}
data:
  {{- include "gpupin.settings" . | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupin.metadata" (list . "settings") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpupin], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpupin-holds, gpupin-plans], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpupin.metadata" (list . "settings") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpupin-settings}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# The command finds gpupin's namespace in this binding, which no tenant can forge.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpupin.clusterMetadata" (list . "settings") | nindent 2 }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [gpupin-webhook], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpupin.clusterMetadata" (list . "settings") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpupin-settings}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
