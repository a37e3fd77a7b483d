{{/* Takes (list $ "component" "name of the binding" "Role|ClusterRole" "name of the role"). */}}
{{- define "gpupin.binding" -}}
{{- $ := first . -}}
{{- $kind := index . 3 -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include (eq $kind "Role" | ternary "gpupin.metadata" "gpupin.clusterMetadata") (list $ (index . 2)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 4 | quote }}}
subjects:
  - {kind: ServiceAccount, name: gpupin-{{ index . 1 }}, namespace: {{ $.Release.Namespace }}}
{{- end }}

{{/* A bound role, up to its rules. Takes (list $ "component" "Role|ClusterRole"). */}}
{{- define "gpupin.role" -}}
{{- $component := index . 1 -}}
{{- $kind := index . 2 -}}
{{ include "gpupin.binding" (list (first .) $component $component $kind (print "gpupin-" $component)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include (eq $kind "Role" | ternary "gpupin.metadata" "gpupin.clusterMetadata") . | nindent 2 }}
rules:
{{- end }}

{{/* A service account with its ClusterRole, up to the rules. Takes (list $ "component"). */}}
{{- define "gpupin.account" -}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupin.metadata" . | nindent 2 }}
{{ include "gpupin.role" (append . "ClusterRole") }}
{{- end }}

{{- define "gpupin.ledgerRules" -}}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
{{- end }}

{{- define "gpupin.prometheusBinding" -}}
{{- with (first .).Values.prometheus.clusterRole }}
{{ include "gpupin.binding" (concat $ (list (print (index $ 1) "-prometheus") "ClusterRole" .)) }}
{{- end }}
{{- end }}
