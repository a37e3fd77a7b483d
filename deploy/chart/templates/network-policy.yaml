{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpupin.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpupin}
  policyTypes: [Ingress]
  ingress:
    # From anywhere, since no selector can name the API servers.
    - ports: [{port: {{ .Values.webhook.port }}}]
    - from: {{ toJson .Values.networkPolicy.from }}
      ports:
        - port: {{ .Values.extender.port }}
        - port: {{ .Values.dashboard.port }}
        - port: {{ .Values.agent.port }}
        - port: {{ .Values.relay.port }}
    - from:
        - podSelector:
            matchLabels:
              {{- include "gpupin.selector" (list . "relay") | nindent 14 }}
      ports: [{port: {{ .Values.agent.port }}}]
{{- end }}
