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
            - --listen=:{{ .Values.dashboard.port }}
            {{- if .Values.dashboard.publicNames }}
            - --public-names
            {{- end }}
            {{- include "gpupin.prometheusArgs" . | nindent 12 }}
          env: {{ .Values.dashboard.extraEnv | default list | toJson }}
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
          volumeMounts:
            {{- include "gpupin.readerMounts" . | nindent 12 }}
            {{- range .Values.dashboard.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "gpupin.readerVolumes" . | nindent 8 }}
        {{- range .Values.dashboard.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "gpupin.service" (append $dashboard (dict "name" "http" "port" .Values.dashboard.port)) }}
{{- $ingress := .Values.dashboard.ingress | default dict }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "gpupin.metadata" $dashboard | nindent 2 }}
  annotations: {{ $ingress.annotations | default dict | toJson }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tls }}
  tls: {{ toJson . }}
  {{- end }}
  rules:
    - host: {{ required "dashboard.ingress is enabled, so set dashboard.ingress.host" $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: gpupin-dashboard, port: {name: http}}}
{{- end }}
{{ include "gpupin.account" $dashboard }}
  {{- include "gpupin.ledgerRules" . | nindent 2 }}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [default], verbs: [list]}
  # To list the workloads whose next pod is refused.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  {{- if not .Values.dashboard.publicNames }}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
{{- include "gpupin.prometheusBinding" $dashboard }}
---
# It has no rights. To whoever may create a token for it, `gpupin usage` shows all names.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupin.metadata" (list . "usage-reader") | nindent 2 }}
automountServiceAccountToken: false
{{- with .Values.dashboard.viewers }}
---
# Lets the gpupin command read the dashboard through the API server, with no port-forward.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupin.metadata" (list $ "viewers") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["gpupin-dashboard:http"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpupin.metadata" (list $ "viewers") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpupin-viewers}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
