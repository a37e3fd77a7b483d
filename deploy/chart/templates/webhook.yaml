{{- $webhook := list . "webhook" }}
{{- $certificates := .Values.certificates }}
{{- $managed := eq $certificates.source "managed" }}
{{- if and .Values.webhook.hostNetwork (eq (int .Values.webhook.port) 10250) }}
{{- fail "with webhook.hostNetwork, port 10250 is the kubelet's. Set another webhook.port." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupin.metadata" $webhook | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    {{- if .Values.webhook.hostNetwork }}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}  # a further replica may find no node with the port free
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  {{- include "gpupin.pods" $webhook | nindent 2 }}
      {{- if .Values.webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - {{ include "gpupin.container" (append $webhook "https") | indent 10 | trim }}
          args:
            - serve
            - webhook
            - --listen=:{{ .Values.webhook.port }}
            {{- if $managed }}
            - --ca-lifetime-seconds={{ int64 $certificates.caLifetimeSeconds }}
            {{- else }}
            - --tls-cert=/etc/gpupin/tls/tls.crt
            - --tls-key=/etc/gpupin/tls/tls.key
            {{- end }}
          env: {{ .Values.webhook.extraEnv | default list | toJson }}
          {{- with .Values.webhook.drainSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $managed }}
            - {name: tls, mountPath: /etc/gpupin/tls, readOnly: true}
            {{- end }}
            {{- range .Values.webhook.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "gpupin.tmpVolume" . | nindent 8 }}
        {{- if eq $certificates.source "cert-manager" }}
        - {name: tls, secret: {secretName: gpupin-webhook-tls}}
        {{- else if not $managed }}
        - name: tls
          secret:
            secretName: {{ required "certificates.source is secret, so set certificates.secretName" $certificates.secretName }}
        {{- end }}
        {{- range .Values.webhook.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "gpupin.service" (append $webhook (dict "name" "https" "port" .Values.webhook.servicePort)) }}
---
{{ include "gpupin.disruptionBudget" $webhook }}
{{ include "gpupin.account" $webhook }}
  - {apiGroups: [""], resources: [nodes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  {{- include "gpupin.readsReservations" . | nindent 2 }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
{{- if $managed }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gpupin]
    verbs: [get, list, watch, patch]
{{ include "gpupin.policy" (append $webhook nil) }}
  # RBAC cannot say "only caBundle". With more, the account could have any resource sent to it.
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    {{- include "gpupin.byAccount" $webhook | nindent 4 }}
  variables:
    - {name: both, expression: "[[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]]"}
  validations:
    - message: gpupin's webhook may change only the caBundle of its configurations
      reason: Forbidden
      expression: |-
        variables.both.all(c,
          ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(k,
            c[0].metadata[?k] == c[1].metadata[?k]) &&
          c[0].?webhooks.orValue([]).map(w, w.name) == c[1].?webhooks.orValue([]).map(w, w.name) &&
          c[0].?webhooks.orValue([]).all(a, c[1].webhooks.all(b, a.name != b.name ||
            a.all(k, k == 'clientConfig' || a[?k] == b[?k]) &&
            a.clientConfig.all(k, k == 'caBundle' || a.clientConfig[?k] == b.clientConfig[?k]))))
{{ include "gpupin.role" (append $webhook "Role") }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpupin-ca], verbs: [get, list, watch, patch]}
---
# The webhook fills this in. It is made here because RBAC cannot limit `create` to one name.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpupin.metadata" (list . "ca") | nindent 2 }}
{{- end }}
