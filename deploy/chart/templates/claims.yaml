{{- if eq .Values.injection "dra" }}
{{- $claims := list . "claims" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupin.metadata" $claims | nindent 2 }}
spec:
  {{- include "gpupin.pods" $claims | nindent 2 }}
      containers:
        - {{ include "gpupin.container" (append $claims "http") | indent 10 | trim }}
          args: [serve, claims, "--listen=0.0.0.0:{{ .Values.claims.port }}"]
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "gpupin.tmpVolume" . | nindent 8 }}
{{ include "gpupin.account" $claims }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [list, watch, create, delete]
{{- end }}
