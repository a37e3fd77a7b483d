{{- if .Values.agent.enabled }}
{{- $agent := list . "agent" }}
{{- $values := .Values.agent }}
{{- $nri := eq .Values.injection "nri" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpupin.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpupin.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}  # labels stay while no agent runs
  template:
    metadata:
      {{- $annotations := dict "checksum/settings" (list .Values.busyMemoryMib .Values.busyPercent (eq .Values.injection "dra") | toJson | sha256sum) }}
      {{- if $nri }}
      {{- $_ := set $annotations "nvidia.cdi.k8s.io/container.agent" "management.nvidia.com/gpu=all" }}
      {{- end }}
      {{- include "gpupin.podMetadata" (append $agent $annotations) | nindent 6 }}
    spec:
      serviceAccountName: gpupin-agent
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      affinity: {{ toJson $values.affinity }}
      tolerations: {{ toJson $values.tolerations }}
      {{- with $values.runtimeClassName | default .Values.runtimeClass | default (eq .Values.injection "cdi" | ternary "nvidia" "") }}
      runtimeClassName: {{ . }}
      {{- end }}
      hostPID: {{ $values.privileged }}  # so that NVML can name the processes on a GPU
      containers:
        - {{ include "gpupin.container" (append $agent "http") | indent 10 | trim }}
          args:
            - serve
            - agent
            - --listen=:{{ $values.port }}
            - --interval-seconds={{ $values.intervalSeconds }}
          env:
            - {name: GPUPIN_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GPUPIN_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $values.privileged }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- range .Values.agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            {{- if $values.privileged }}
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "gpupin.restricted" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "gpupin.tmpVolume" . | nindent 8 }}
        {{- range .Values.agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{ include "gpupin.account" $agent }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}  # for those that need a lost GPU's label
  {{- if and $values.privileged (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
{{ include "gpupin.role" (append $agent "Role") }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}  # its own, if that was made without NVML
{{ include "gpupin.policy" (list . "agent-pod" nil) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  matchConditions:
    {{- include "gpupin.byAccount" $agent | nindent 4 }}
  validations:
    - message: gpupin's agent may change only its own pod
      expression: |-
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([]) == [dyn(oldObject).metadata.uid]
{{ include "gpupin.ownNodePolicy" (append $agent (dict
  "what" "its UUID labels and its inventory"
  "label" "k.startsWith('uuid.gpupin.io/')"
  "annotation" "k == 'gpupin.io/inventory'")) }}
{{- end }}
