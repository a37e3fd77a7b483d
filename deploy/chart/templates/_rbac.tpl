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
  - {kind: ServiceAccount, name: gpupin-{{ index . 1 }}, namespace: {{ include "gpupin.namespace" $ }}}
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

{{- define "gpupin.readsReservations" -}}
- {apiGroups: [gpupin.io], resources: [gpureservations], verbs: [list, watch]}
{{- end }}

{{- define "gpupin.ledgerRules" -}}
- {apiGroups: [""], resources: [nodes, pods, resourcequotas, namespaces], verbs: [list, watch]}
{{ include "gpupin.readsReservations" . }}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses, devicetaintrules], verbs: [list, watch]}
{{- end }}

{{/* What `gpupin relay enable` and `disable` need: in the cluster, and in gpupin's namespace. */}}
{{- define "gpupin.relaySwitchClusterRole" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, delete]}
{{- end }}

{{- define "gpupin.relaySwitchRole" -}}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [gpupin-relay], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [create]}
{{- end }}

{{- define "gpupin.prometheusBinding" -}}
{{- with (first .).Values.prometheus.clusterRole }}
{{ include "gpupin.binding" (concat $ (list (print (index $ 1) "-prometheus") "ClusterRole" .)) }}
{{- end }}
{{- end }}

{{/* A policy that is in force, up to its spec. Takes (list $ "name" (paramRef or nil)). */}}
{{- define "gpupin.policy" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpupin.clusterMetadata" . | nindent 2 }}
spec:
  policyName: gpupin-{{ index . 1 }}
  validationActions: [Deny]
  {{- with index . 2 }}
  {{- /* With Deny, a missing parameter refuses everybody's requests, whatever the match conditions. */}}
  paramRef: {{ merge (dict "parameterNotFoundAction" "Allow" "namespace" (include "gpupin.namespace" (first $))) . | toJson }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpupin.clusterMetadata" . | nindent 2 }}
spec:
{{- end }}

{{/* A match condition for the requests of one account. Takes (list $ "component"). */}}
{{- define "gpupin.byAccount" -}}
- name: by-the-{{ index . 1 }}
  expression: request.userInfo.username == 'system:serviceaccount:{{ include "gpupin.namespace" (first .) }}:gpupin-{{ index . 1 }}'
{{- end }}
