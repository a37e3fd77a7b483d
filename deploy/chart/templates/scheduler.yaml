{{- if ne .Values.routing "none" }}
{{- $dedicated := eq .Values.routing "dedicated" }}
{{- $self := list . ($dedicated | ternary "scheduler" "extender") }}
{{- $scheme := $dedicated | ternary "http" "https" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupin.metadata" $self | nindent 2 }}
spec:
  {{- if $dedicated }}
  # Each scheduler calls only the extender beside it, and only the leader calls at all.
  replicas: {{ .Values.scheduler.replicas }}
  {{- else }}
  # Two extenders at once would each book the same GPU.
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  {{- include "gpupin.pods" $self | nindent 2 }}
      containers:
        {{- if $dedicated }}
        {{- $scheduler := .Values.scheduler }}
        - name: kube-scheduler
          image: {{ include "gpupin.schedulerImage" . | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/gpupin/scheduler/config.yaml
            - --bind-address=0.0.0.0
            - --secure-port={{ $scheduler.port }}
            - --authentication-skip-lookup
            # Nothing can wake a pod whose preemption the extender refused, so do not wait 5 minutes.
            - --pod-max-in-unschedulable-pods-duration=30s
            {{- /* Earlier versions have it off. A later one may lock the gate, and would not start. */}}
            {{- if regexMatch ":v1\\.3[3-6]\\.[^/]*$" (include "gpupin.schedulerImage" .) }}
            # With it on, the scheduler can forget a pod whose victim was gone within milliseconds.
            - --feature-gates=SchedulerAsyncPreemption=false
            {{- end }}
          readinessProbe:
            httpGet: {path: /healthz, port: {{ $scheduler.port }}, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $scheduler.port }}, scheme: HTTPS}
            failureThreshold: 6
          resources: {{ toJson $scheduler.resources }}
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
            {{- /* The stock image names no user. OpenShift assigns one, and refuses ours. */}}
            {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
            runAsUser: 65532
            {{- end }}
          volumeMounts:
            - {name: configuration, mountPath: /etc/gpupin/scheduler, readOnly: true}
        {{- end }}
        {{- $extender := include "gpupin.container" (list . "extender" $scheme) | fromYaml }}
        {{- /* Unready within 8 s, so that a standby leads within 30: see scheduler-policies.yaml. */}}
        {{- $quickProbe := dict "periodSeconds" 2 "timeoutSeconds" 2 "failureThreshold" 3 }}
        - {{ mergeOverwrite $extender (dict "readinessProbe" $quickProbe) | toYaml | indent 10 | trim }}
          args:
            - serve
            - extender
            - --listen=:{{ .Values.extender.port }}
            {{- if $dedicated }}
            - --shortlist={{ .Values.extender.shortlist }}
            {{- if ne (toJson (dig "leaderElection" "leaderElect" true .Values.scheduler.configuration)) "false" }}
            - --scheduler-lease=gpupin-scheduler
            {{- end }}
            {{- else }}
            - --tls-cert=/etc/gpupin/tls/tls.crt
            - --tls-key=/etc/gpupin/tls/tls.key
            - --client-ca=/etc/gpupin/tls/ca.crt
            {{- end }}
            {{- include "gpupin.prometheusArgs" . | nindent 12 }}
          env: {{ .Values.extender.extraEnv | default list | toJson }}
          securityContext:
            {{- include "gpupin.restricted" . | nindent 12 }}
          volumeMounts:
            {{- include "gpupin.readerMounts" . | nindent 12 }}
            {{- if not $dedicated }}
            - {name: tls, mountPath: /etc/gpupin/tls, readOnly: true}
            {{- end }}
            {{- range .Values.extender.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "gpupin.readerVolumes" . | nindent 8 }}
        {{- if $dedicated }}
        - {name: configuration, configMap: {name: gpupin-scheduler}}
        {{- else }}
        - {name: tls, secret: {secretName: {{ quote .Values.extender.tlsSecretName }}}}
        {{- end }}
        {{- range .Values.extender.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "gpupin.service" (append $self (dict "name" $scheme "port" .Values.extender.port)) }}
---
# Describes no storage. The extender touches it to have the scheduler retry waiting pods.
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata:
  {{- include "gpupin.metadata" (list . "wakeup") | nindent 2 }}
storageClassName: gpupin-wakeup
{{ include "gpupin.account" $self }}
  {{- include "gpupin.ledgerRules" . | nindent 2 }}
  # All but pods are for the checks before a pod is evicted, also by kube-scheduler.
  - {apiGroups: [""], resources: [pods, nodes, namespaces, persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [gpupin.io], resources: [gpureservations], verbs: [get]}
  - {apiGroups: [gpupin.io], resources: [gpureservations/status], verbs: [patch]}
  {{- if ne (toJson .Values.preemption) "false" }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- if not $dedicated }}
  # For a borrower that has a disruption budget. kube-scheduler's own role has these already.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- end }}
{{ include "gpupin.role" (append $self "Role") }}
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], resourceNames: [gpupin-wakeup], verbs: [create, patch]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [gpupin-binder], verbs: [get, patch]}
{{- if $dedicated }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpupin-scheduler], verbs: [get, update]}
{{ include "gpupin.binding" (concat $self (list "kube-scheduler" "ClusterRole" "system:kube-scheduler")) }}
{{ include "gpupin.binding" (concat $self (list "volume-scheduler" "ClusterRole" "system:volume-scheduler")) }}
---
{{ include "gpupin.disruptionBudget" $self }}
{{- end }}
{{- include "gpupin.prometheusBinding" $self }}
{{- end }}
