{{- define "gpupin.exemptNamespaces" -}}
{{ append .Values.exemptNamespaces (include "gpupin.namespace" .) | uniq | toJson }}
{{- end }}

{{/*
Helm reads numbers as floats, which toJson prints without an exponent. A value that --reuse-values
has left out is left out here too, so the command's default applies.
*/}}
{{- define "gpupin.settings" -}}
{{- $prometheus := .Values.prometheus }}
{{- range $name, $value := dict
  "ROUTING" .Values.routing
  "INJECTION" .Values.injection
  "DRA_TAINT_RULES" (toJson (.Values.dra).taintRules)
  "RUNTIME_CLASS" .Values.runtimeClass
  "MIXING" .Values.mixing
  "GPU_RESOURCE" (join "\n" .Values.gpuResources)
  "GPU_TAINT" (join "\n" .Values.gpuTaints)
  "PINS" .Values.pins
  "PREEMPTION" (toJson .Values.preemption)
  "MAX_EVICTIONS_PER_MINUTE" (toJson .Values.maxEvictionsPerMinute)
  "MAX_GRACE_SECONDS" (toJson .Values.maxGraceSeconds)
  "EXEMPT_NAMESPACE" (include "gpupin.exemptNamespaces" . | fromJsonArray | join "\n")
  "NODE_HOLD_SECONDS" (toJson .Values.nodeHoldSeconds)
  "LINE_AFTER_SECONDS" (toJson (.Values.line).afterSeconds)
  "LINE_MAX_NODES_PERCENT" (toJson (.Values.line).maxNodesPercent)
  "RECLAIM_NOTICE_SECONDS" (toJson (.Values.reclaim).noticeSeconds)
  "USER_LABEL" (join "\n" .Values.userLabels)
  "LOG_LEVEL" (.Values.log).level
  "LOG_FORMAT" (.Values.log).format
  "STRATEGY" .Values.strategy
  "REFRESH_SECONDS" (toJson .Values.refreshSeconds)
  "MAX_LAG_SECONDS" (toJson .Values.maxLagSeconds)
  "STALE_SECONDS" (toJson .Values.staleSeconds)
  "BUSY_MEMORY_MIB" (toJson .Values.busyMemoryMib)
  "BUSY_PERCENT" (toJson .Values.busyPercent)
  "IDLE_PERCENT" (toJson .Values.idlePercent)
  "IDLE_SECONDS" (toJson .Values.idleSeconds)
  "PROMETHEUS_URL" (regexReplaceAll "://.*@" $prometheus.url "://")
  "PROMETHEUS_SELECTOR" $prometheus.selector
  "PROMETHEUS_TIMEOUT_SECONDS" (toJson $prometheus.timeoutSeconds)
  "METRIC_MEMORY_USED" $prometheus.metrics.memoryUsed
  "METRIC_MEMORY_FREE" $prometheus.metrics.memoryFree
  "METRIC_GPU_PERCENT" $prometheus.metrics.gpuPercent
  "METRIC_ENGINE_RATIO" $prometheus.metrics.engineRatio
}}
{{- if and $value (ne $value "null") }}
GPUPIN_{{ $name }}: {{ quote $value }}
{{- end }}
{{- end }}
EXEMPT_NAMESPACES: {{ include "gpupin.exemptNamespaces" . | fromJsonArray | join " " | quote }}
{{- end }}

{{/* Kept out of the ConfigMap, which every user may read. */}}
{{- define "gpupin.prometheusArgs" -}}
{{- with .Values.prometheus }}
{{- if contains "@" .url }}
- {{ printf "--prometheus-url=%s" .url | quote }}
{{- end }}
{{- range $flag, $value := dict "token-file" .tokenFile "username" .username "password-file" .passwordFile "ca-file" .caFile }}
{{- if $value }}
- {{ printf "--prometheus-%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $name, $value := .headers }}
- {{ printf "--prometheus-header=%s: %v" $name $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpupin.readerMounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if .Values.prometheus.secretName }}
- {name: prometheus, mountPath: /etc/gpupin/prometheus, readOnly: true}
{{- end }}
{{- end }}

{{- define "gpupin.readerVolumes" -}}
{{ include "gpupin.tmpVolume" . }}
{{- with .Values.prometheus.secretName }}
- {name: prometheus, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}
