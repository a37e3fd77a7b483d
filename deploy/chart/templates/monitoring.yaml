{{- if .Values.monitoring.enabled }}
{{- $labels := merge dict .Values.monitoring.labels (include "gpupin.labels" (list . "monitoring") | fromYaml) | toJson }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpupin
  namespace: {{ include "gpupin.namespace" . }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpupin}
  endpoints:
    # Without honorLabels, `namespace` would be gpupin's own on the series of every GPU.
    - {port: http, honorLabels: true}
    # The CA rotates, and a scrape sends nothing secret.
    - {port: https, honorLabels: true, scheme: https, tlsConfig: {insecureSkipVerify: true}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpupin-relay
  namespace: {{ include "gpupin.namespace" . }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels:
      {{- include "gpupin.selector" (list . "relay") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpupin
  namespace: {{ include "gpupin.namespace" . }}
  labels: {{ $labels }}
spec:
  groups:
    - name: gpupin
      # docs/troubleshooting.md has a section for each.
      rules:
        - alert: GpupinWebhookDown
          # A replica of an earlier release has no gpupin_ready, and counts while it is scraped.
          expr: >-
            absent(up{namespace="{{ include "gpupin.namespace" . }}", container="webhook"} == 1
            unless on (namespace, pod) gpupin_ready == 0)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of gpupin's webhook is ready, so no GPU pod can be created. Run `gpupin doctor`.
        - alert: GpupinCollision
          expr: max by (node) (gpupin_collisions) > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: A pinned GPU on {{ "{{ $labels.node }}" }} has two holders. `gpupin doctor` names them.
        - alert: GpupinGpuSick
          expr: max by (node, uuid, reason, action) (gpupin_gpu_health{status="sick"})
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ "{{ $labels.uuid }} on {{ $labels.node }} is sick ({{ $labels.reason }})" }}, and gets no new pod.
              `gpupin doctor` says what to do.
        - alert: GpupinGpuDegraded
          expr: max by (node, uuid, reason, action) (gpupin_gpu_health{status="degraded", action!=""})
          for: 30m
          labels: {severity: info}
          annotations:
            summary: >-
              {{ "{{ $labels.uuid }} on {{ $labels.node }} is degraded ({{ $labels.reason }})" }}, and stays in use.
              What to do: {{ "{{ $labels.action }}" }}.
        {{- if .Values.prometheus.url }}
        - alert: GpupinTelemetryStale
          expr: max(gpupin_unmeasured_nodes) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: GPU nodes have no recent readings, so their busy GPUs look free. Run `gpupin doctor`.
        - alert: GpupinIdleJobs
          expr: max by (namespace) (gpupin_idle_wasted_gpu_seconds) / 3600 > {{ .Values.monitoring.idleGpuHours | default 24 }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              Idle jobs in {{ "{{ $labels.namespace }}" }} have wasted {{ `{{ printf "%.0f" $value }}` }} GPU-hours.
              `gpupin jobs --idle -n {{ "{{ $labels.namespace }}" }}` names them.
        {{- end }}
        {{- if ne .Values.routing "none" }}
        - alert: GpupinSchedulerNotLeading
          expr: absent(gpupin_extender_leading == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No scheduler with gpupin's extender leads, so GPU pods stay Pending. Run `gpupin doctor`.
        - alert: GpupinLongWait
          expr: max by (namespace) (gpupin_longest_wait_seconds) > {{ .Values.monitoring.longWaitHours | default 12 }} * 3600
          labels: {severity: warning}
          annotations:
            summary: >-
              A GPU pod in {{ "{{ $labels.namespace }}" }} has waited for {{ "{{ humanizeDuration $value }}" }}.
              `gpupin jobs -n {{ "{{ $labels.namespace }}" }}` names it, and `gpupin explain` says why.
        - alert: GpupinEvictionsBraked
          expr: max(gpupin_braked_pods) > 0
          labels: {severity: warning}
          annotations:
            summary: >-
              Pods are being evicted as fast as maxEvictionsPerMinute allows, and more would be.
              The extender's log names them, and the pods that they make way for.
        - alert: GpupinReservationNotSatisfied
          expr: min by (reservation) (gpupin_reservation_satisfied{phase=~"Preparing|Active"}) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Reservation {{ "{{ $labels.reservation }}" }} falls short. `gpupin reservation list` says why.
        - alert: GpupinReclaimNotice
          # Prometheus' own `pod` names the extender where the metric names none.
          expr: min by (namespace, reason{{ if .Values.userLabels }}, pod, user{{ end }}) (gpupin_reclaim_notice_timestamp_seconds)
          labels: {severity: info}
          annotations:
            summary: >-
              {{ .Values.userLabels | empty | ternary "A pod" "Pod {{ $labels.pod }}" }} in {{ "{{ $labels.namespace }}" }} has notice ({{ "{{ $labels.reason }}" }}).
              From {{ "{{ humanizeTimestamp $value }}" }} it is evicted if another pod waits for its GPUs.
              {{ `{{ if eq $labels.reason "unused" }}Any use of them cancels that.{{ else }}Save its work.{{ end }}` }}
        - alert: GpupinUsageNotRecorded
          expr: absent(gpupin_gpus)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: No extender reports who holds the GPUs, so `gpupin usage` will have a gap. Run `gpupin doctor`.
        {{- end }}
        - alert: GpupinRelayDown
          # The second half, from kube-state-metrics, sees a relay that has no pod to scrape.
          expr: >-
            count(up{namespace="{{ include "gpupin.namespace" . }}", container="relay"} == 0) or
            max(kube_daemonset_status_number_unavailable{namespace="{{ include "gpupin.namespace" . }}", daemonset="gpupin-relay"}) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: A relay is down, and no GPU pod can start on its node. `gpupin relay status` names it.
        - alert: GpupinRelayBypassed
          expr: max by (node) (gpupin_relay_in_path) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The device plugin on {{ "{{ $labels.node }}" }} is not behind its relay. Run `gpupin relay status`.
        - alert: GpupinCertificateExpiring
          expr: gpupin_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The certificate of {{ "{{ $labels.pod }}" }} expires within a week, and GPU pods will then fail.
        - alert: GpupinClientCertificateExpiring
          expr: gpupin_client_certificate_expiry_timestamp_seconds - time() < 30 * 24 * 3600
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              The scheduler's certificate for the extender expires within 30 days, and GPU pods will then
              stay Pending. `gpupin certs` makes a new one.
{{- end }}
