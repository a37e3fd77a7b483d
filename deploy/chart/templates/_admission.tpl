{{/* The webhook fails closed, so these conditions keep it away from all that has no GPU. */}}

{{/* CEL: container c gives the variable a value that may select devices. */}}
{{- define "gpupin.cel.setsVariable" -}}
c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' &&
  (has(e.valueFrom) || !(e.?value.orValue('').trim() in ['', 'void', 'none'])))
{{- end }}

{{/* CEL: container c has an envFrom that could set the variable. */}}
{{- define "gpupin.cel.importsVariable" -}}
c.?envFrom.orValue([]).exists(f, 'NVIDIA_VISIBLE_DEVICES'.startsWith(f.?prefix.orValue('')))
{{- end }}

{{- define "gpupin.cel.isPinLabel" -}}
(k.startsWith('pin.gpupin.io/') || k in ['gpupin.io/claims', 'gpupin.io/selector-claims'])
{{- end }}

{{- define "gpupin.cel.isNriAnnotation" -}}
k.split('/')[0] == 'nvidia.cdi.k8s.io'
{{- end }}

{{/* CEL: annotation k holds a pin, a selector, or the webhook's record of one. Takes the CEL for its map. */}}
{{- define "gpupin.cel.isPinAnnotation" -}}
{{- $keys := list "gpupin.io/pins" "gpupin.io/claimed-limits" "gpupin.io/model" "gpupin.io/min-memory" "gpupin.io/one-of" "gpupin.io/exclude" "gpupin.io/nvlink" "gpupin.io/kind" }}
{{- $keys = concat $keys (list "nvidia.com/use-gpuuuid" "nvidia.com/nouse-gpuuuid" "nvidia.com/use-gputype" "nvidia.com/nouse-gputype" "nvidia.com/numa-bind") -}}
({{ include "gpupin.cel.isNriAnnotation" . }} || k in {{ toJson $keys }} || k.startsWith('cdi.k8s.io/') && {{ . }}[k].contains('nvidia.com/'))
{{- end }}

{{/* CEL: pod or template p asks for GPUs, or carries something that only the webhook may write. */}}
{{- define "gpupin.cel.usesGpus" -}}
{{- $names := list "nvidia.com/gpu" "nvidia.com/gpu.shared" "gpupin.io/managed" "gpupin.io/relay" }}
{{- range .Values.gpuResources }}
{{- $names = append $names (splitList "=" . | first | trim) }}
{{- end -}}
(p.?spec.?containers.orValue([]) + p.?spec.?initContainers.orValue([])).exists(c,
  {{- include "gpupin.cel.setsVariable" . | nindent 2 }} ||
  c.?resources.?limits.orValue({}).exists(k, string(c.resources.limits[k]) != '0' &&
    (k in {{ toJson $names }} ||
      k.startsWith('nvidia.com/mig-')))) ||
p.?metadata.?labels.orValue({}).exists(k, {{ include "gpupin.cel.isPinLabel" . }}) ||
p.?metadata.?annotations.orValue({}).exists(k, {{ include "gpupin.cel.isPinAnnotation" "p.metadata.annotations" }} ||
  k in ['gpupin.io/assigned', 'gpupin.io/borrowed']) ||
p.?spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).exists(t,
  t.?labelSelector.?matchExpressions.orValue([]).exists(e, e.key.startsWith('pin.gpupin.io/')))
{{- end }}

{{/* What all entries share. Takes (list $ "route"). */}}
{{- define "gpupin.webhookClient" -}}
{{- $ := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: gpupin-webhook
    namespace: {{ include "gpupin.namespace" $ }}
    port: {{ $.Values.webhook.servicePort }}
    path: /{{ index . 1 }}
  {{- if eq $.Values.certificates.source "secret" }}
  caBundle: {{ required "certificates.source is secret, so set certificates.caBundle" $.Values.certificates.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{/* An entry for objects in namespaces. Takes (list $ "route"), and more expressions that select those. */}}
{{- define "gpupin.webhookEntry" -}}
{{- $ := first . -}}
{{ include "gpupin.webhookClient" . }}
{{- if eq (index . 1) "mutate" }}
reinvocationPolicy: IfNeeded
{{- end }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "gpupin.exemptNamespaces" $ }}}
    - {key: gpupin.io/mode, operator: NotIn, values: ["off"]}
    {{- range slice . 2 }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* The entries for new pods and new ephemeral containers. Takes (list $ "route"). */}}
{{- define "gpupin.podWebhooks" -}}
{{- $isolated := dict "key" "gpupin.io/isolate" "operator" "In" "values" (list "true") }}
{{- $notIsolated := merge (dict "operator" "NotIn") $isolated }}
{{- range $name, $namespaces := dict "pods" $notIsolated "isolated" $isolated }}
- name: {{ $name }}.gpupin.io
  failurePolicy: Fail
  {{- include "gpupin.webhookEntry" (append $ $namespaces) | nindent 2 }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
  matchConditions:
    - name: is-no-mirror-pod
      expression: "!('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))"
    {{- if eq $name "pods" }}
    - name: uses-gpus
      expression: |-
        request.operation == 'UPDATE'
          ? object.spec.?ephemeralContainers.orValue([]).exists(c,
              {{- include "gpupin.cel.setsVariable" $ | nindent 14 }}) ||
            object.metadata.?annotations.orValue({}).exists(k, {{ include "gpupin.cel.isNriAnnotation" $ }})
          : [object].exists(p,
              {{- include "gpupin.cel.usesGpus" (first $) | nindent 14 }})
    {{- end }}
{{- end }}
{{- if eq (index . 1) "mutate" }}
# Such a name may be a renamed GPU, which only the webhook can tell. It may also be a network
# card, and that pod must not depend on the webhook.
- name: other-resources.gpupin.io
  failurePolicy: Ignore
  timeoutSeconds: 5
  {{- include "gpupin.webhookEntry" (append . $notIsolated) | nindent 2 }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: has-another-nvidia-resource
      expression: |-
        (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c,
          c.?resources.?limits.orValue({}).exists(k,
            k.startsWith('nvidia.com/') && string(c.resources.limits[k]) != '0')) &&
        ![object].exists(p,
          {{- include "gpupin.cel.usesGpus" (first .) | nindent 10 }})
# Where pins are denied, a container with an envFrom gets `void`. Most such pods use no GPU, and
# must not depend on the webhook.
{{- $denied := list (dict "key" "gpupin.io/pins" "operator" "NotIn" "values" (list "allow")) }}
{{- if ne ((first .).Values.pins | default "allow") "deny" }}
{{- $denied = append $denied (dict "key" "gpupin.io/pins" "operator" "Exists") }}
{{- end }}
- name: env-from.gpupin.io
  failurePolicy: Ignore
  timeoutSeconds: 5
  {{- include "gpupin.webhookEntry" (concat . (list $notIsolated) $denied) | nindent 2 }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
  matchConditions:
    - name: may-import-the-variable
      expression: |-
        (request.operation == 'UPDATE'
          ? object.spec.?ephemeralContainers.orValue([])
          : object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])
        ).exists(c, {{ include "gpupin.cel.importsVariable" . }})
{{- end }}
{{- end }}

{{- define "gpupin.configurationMetadata" -}}
name: gpupin
labels:
  {{- include "gpupin.labels" (list . "webhook") | nindent 2 }}
{{- /* Without this, AKS edits every namespaceSelector, and the next upgrade conflicts with that. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if eq .Values.certificates.source "cert-manager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print (include "gpupin.namespace" .) "/gpupin-webhook") }}
{{- end }}
annotations: {{ mergeOverwrite $annotations (.Values.webhook.annotations | default dict) | toJson }}
{{- end }}
