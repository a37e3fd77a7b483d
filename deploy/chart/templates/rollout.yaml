{{- with .Values.relay.nodeSelector }}
{{- $rollout := list $ "rollout" }}
{{- $terms := list }}
{{- range $key, $value := . }}
{{- $terms = append $terms (print $key "=" $value) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupin.metadata" $rollout | nindent 2 }}
spec:
  strategy: {type: Recreate}  # two would work on the same nodes
  {{- include "gpupin.pods" $rollout | nindent 2 }}
      containers:
        - {{ include "gpupin.container" (append $rollout "http") | indent 10 | trim }}
          args:
            - serve
            - rollout
            - --listen=:{{ $.Values.rollout.port }}
            - {{ print "--selector=" (join "," $terms) | quote }}
            - --mode={{ $.Values.relay.mode }}
          securityContext:
            {{- include "gpupin.restricted" $ | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "gpupin.tmpVolume" $ | nindent 8 }}
{{ include "gpupin.account" $rollout }}
  {{- include "gpupin.relaySwitchClusterRole" $ | nindent 2 }}
{{ include "gpupin.role" (append $rollout "Role") }}
  {{- include "gpupin.relaySwitchRole" $ | nindent 2 }}
{{ include "gpupin.ownNodePolicy" (append $rollout (dict
  "onAnyNode" true
  "what" "the relay label and annotations"
  "label" "k == 'gpupin.io/relay'"
  "annotation" "k in ['gpupin.io/relay-status', 'gpupin.io/relay-selected']")) }}
{{ include "gpupin.policy" (list $ "rollout-pods" nil) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  matchConditions:
    {{- include "gpupin.byAccount" $rollout | nindent 4 }}
  validations:
    - message: gpupin's rollout may delete only the pods of NVIDIA's device plugin
      expression: |-
        dyn(oldObject).spec.containers.exists(c, c.name in ['nvidia-device-plugin', 'nvidia-device-plugin-ctr'])
{{- end }}
