{{/*
What `helm uninstall` does first, by weight. The rights exist only while it runs.
  0. Remove the webhooks, which needs no image: GPU pods can then be created, whatever follows.
  2. See that the image can be pulled. Helm shows only a failed Job's name, so that is the advice.
  3. Disable every relay, since a device plugin that is left behind a deleted one offers no GPUs.
*/}}
{{- define "gpupin.uninstallHook" -}}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-weight: {{ quote . }}
{{- end }}
{{- $uninstall := list . "uninstall" }}
{{- /*
Helm deletes an object of the same name before it creates a hook. Only Helm itself may get these:
applied from `helm template`, in which a lookup finds nothing, they would replace the real ones.
*/}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- range list "Mutating" "Validating" }}
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: gpupin
  {{- include "gpupin.uninstallHook" 0 | nindent 2 }}
---
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupin.metadata" $uninstall | nindent 2 }}
  {{- include "gpupin.uninstallHook" 0 | nindent 2 }}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $metadata := include (eq $kind "Role" | ternary "gpupin.metadata" "gpupin.clusterMetadata") $uninstall }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $metadata | nindent 2 }}
  {{- include "gpupin.uninstallHook" 0 | nindent 2 }}
rules:
  {{- include (print "gpupin.relaySwitch" $kind) $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $metadata | nindent 2 }}
  {{- include "gpupin.uninstallHook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpupin-uninstall}
subjects:
  - {kind: ServiceAccount, name: gpupin-uninstall, namespace: {{ include "gpupin.namespace" $ }}}
{{- end }}
{{- $check := dict "name" "cannot-pull-its-image-so-uninstall-with-no-hooks" "weight" 2 "args" (list "--version") "seconds" (.Values.image.pullTimeoutSeconds | default 60) }}
{{- $disable := dict "name" "uninstall" "weight" 3 "args" (list "relay" "disable" "--all-nodes" (print "--install-namespace=" (include "gpupin.namespace" .))) }}
{{- range list $check $disable }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpupin-{{ .name }}
  namespace: {{ include "gpupin.namespace" $ | quote }}
  labels:
    {{- include "gpupin.labels" $uninstall | nindent 4 }}
  {{- include "gpupin.uninstallHook" .weight | nindent 2 }}
spec:
  backoffLimit: 1
  {{- with .seconds }}
  activeDeadlineSeconds: {{ . }}
  {{- end }}
  template:
    metadata:
      {{- include "gpupin.podMetadata" (append $uninstall dict) | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: gpupin-uninstall
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      affinity: {{ $.Values.affinity | default dict | toJson }}
      tolerations: {{ toJson $.Values.tolerations }}
      containers:
        - name: uninstall
          {{- include "gpupin.image" $ | nindent 10 }}
          args: {{ toJson .args }}
          resources: {{ toJson $.Values.relay.resources }}
          securityContext:
            {{- include "gpupin.restricted" $ | nindent 12 }}
{{- end }}
