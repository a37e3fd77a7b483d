{{- $relay := list . "relay" }}
{{- $values := .Values.relay }}
{{- /* The kubelet has this path built in, whatever its --root-dir. */}}
{{- $plugins := "/var/lib/kubelet/device-plugins" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpupin.metadata" $relay | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpupin.selector" $relay | nindent 6 }}
  updateStrategy:
    # The old relay serves until the new one has its image and is ready to take over.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      {{- include "gpupin.podMetadata" (append $relay dict) | nindent 6 }}
    spec:
      serviceAccountName: gpupin-relay
      enableServiceLinks: false
      shareProcessNamespace: true  # as PID 1, a frozen relay would be immune to its own watchdog
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      priorityClassName: {{ quote $values.priorityClassName }}
      tolerations: {{ toJson $values.tolerations }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              # Any value: a mistyped mode must not take the relay from under the device plugin.
              - matchExpressions: [{key: gpupin.io/relay, operator: Exists}]
      containers:
        {{- $container := include "gpupin.container" (append $relay "http") | fromYaml }}
        {{- /* A frozen relay keeps every pod from starting on its node, and ignores SIGTERM. */}}
        {{- $liveness := dict "periodSeconds" 4 "timeoutSeconds" 4 "failureThreshold" 3 "terminationGracePeriodSeconds" 1 }}
        {{- $startup := dict "httpGet" $container.livenessProbe.httpGet "periodSeconds" 1 "timeoutSeconds" 4 "failureThreshold" 120 }}
        - {{ mergeOverwrite $container (dict "livenessProbe" $liveness "startupProbe" $startup) | toYaml | indent 10 | trim }}
          args:
            - serve
            - relay
            - --listen=:{{ $values.port }}
            - --kubelet-dir={{ $values.kubeletDir }}
            - --device-plugins-dir={{ $plugins }}
            - --agent-port={{ .Values.agent.port }}
          env:
            - {name: GPUPIN_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: MALLOC_ARENA_MAX, value: "1"}  # or glibc keeps a heap for each thread
            {{- range .Values.relay.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            runAsUser: 0  # the kubelet's folders are root's
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}  # container_t may not connect to the kubelet
          volumeMounts:
            - {name: device-plugins, mountPath: {{ $plugins }}}
            - {name: pod-resources, mountPath: {{ $values.kubeletDir }}/pod-resources, readOnly: true}
            - {name: state, mountPath: {{ $values.kubeletDir }}/gpupin}
            {{- range .Values.relay.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: device-plugins, hostPath: {path: {{ $plugins }}, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ $values.kubeletDir }}/pod-resources, type: Directory}}
        - {name: state, hostPath: {path: {{ $values.kubeletDir }}/gpupin, type: DirectoryOrCreate}}
        {{- range .Values.relay.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{ include "gpupin.account" $relay }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- include "gpupin.readsReservations" . | nindent 2 }}
  {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
{{ include "gpupin.ownNodePolicy" (append $relay (dict
  "what" "its status annotation"
  "label" "false"
  "annotation" "k == 'gpupin.io/relay-status'")) }}
