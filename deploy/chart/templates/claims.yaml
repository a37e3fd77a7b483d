{{- if eq .Values.injection "dra" }}
{{- $claims := list . "claims" }}
{{- $taints := (.Values.dra).taintRules | default false }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupin.metadata" $claims | nindent 2 }}
spec:
  {{- include "gpupin.pods" $claims | nindent 2 }}
      containers:
        - {{ include "gpupin.container" (append $claims "http") | indent 10 | trim }}
          args:
            - serve
            - claims
            - --listen=:{{ .Values.claims.port }}
            {{- if $taints }}
            {{- include "gpupin.prometheusArgs" . | nindent 12 }}
            {{- end }}
          env: {{ .Values.claims.extraEnv | default list | toJson }}
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
          volumeMounts:
            {{- if $taints }}
            {{- include "gpupin.readerMounts" . | nindent 12 }}
            {{- else }}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- range .Values.claims.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include ($taints | ternary "gpupin.readerVolumes" "gpupin.tmpVolume") . | nindent 8 }}
        {{- range .Values.claims.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{ include "gpupin.account" $claims }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [list, watch, create, delete]
{{ include "gpupin.policy" (append $claims nil) }}
  # RBAC cannot say "only those that it makes".
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE, DELETE]
  matchConditions:
    {{- include "gpupin.byAccount" $claims | nindent 4 }}
  validations:
    - message: gpupin's claim controller may create and delete only the claims for pins and limits
      reason: Forbidden
      expression: |-
        [(object == null ? oldObject : object).metadata].all(m,
          m.name.matches('^gpupin-((gpu|mig)-[0-9a-f-]{36}|selected-[0-9a-f]{32})$') &&
          'gpupin.io/claims' in m.?labels.orValue({}))
{{- end }}
