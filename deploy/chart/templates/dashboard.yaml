{{- if .Values.dashboard.enabled }}
{{- $dashboard := list . "dashboard" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupin.metadata" $dashboard | nindent 2 }}
spec:
  {{- include "gpupin.pods" $dashboard | nindent 2 }}
      containers:
        - {{ include "gpupin.container" (append $dashboard "http") | indent 10 | trim }}
          args:
            - serve
            - dashboard
            - --listen=0.0.0.0:{{ .Values.dashboard.port }}
            {{- if .Values.dashboard.publicNames }}
            - --public-names
            {{- end }}
            {{- include "gpupin.prometheusArgs" . | nindent 12 }}
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
          volumeMounts:
            {{- include "gpupin.readerMounts" . | nindent 12 }}
      volumes:
        {{- include "gpupin.readerVolumes" . | nindent 8 }}
---
{{ include "gpupin.service" (append $dashboard (dict "name" "http" "port" .Values.dashboard.port)) }}
{{ include "gpupin.account" $dashboard }}
  {{- include "gpupin.ledgerRules" . | nindent 2 }}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list]}
  {{- if not .Values.dashboard.publicNames }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
{{- include "gpupin.prometheusBinding" $dashboard }}
{{- end }}
