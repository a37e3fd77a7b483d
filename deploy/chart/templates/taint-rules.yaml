{{- if (.Values.dra).taintRules }}
{{- $claims := list . "claims" }}
{{- $rules := list . "taint-rules" }}
# The claim controller makes this role the owner of its DeviceTaintRules, so they go when it goes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpupin.clusterMetadata" $rules | nindent 2 }}
rules:
  {{- include "gpupin.ledgerRules" . | nindent 2 }}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [create, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [gpupin-taint-rules], verbs: [get]}
{{ include "gpupin.binding" (concat $claims (list "taint-rules" "ClusterRole" "gpupin-taint-rules")) }}
{{ include "gpupin.policy" (append $rules nil) }}
  # With NoExecute, the account could have every pod with a claim deleted.
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [devicetaintrules], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    {{- include "gpupin.byAccount" $claims | nindent 4 }}
  validations:
    - message: gpupin's claim controller may write only its own NoSchedule taints, each for one of NVIDIA's devices
      reason: Forbidden
      expression: |-
        [dyn(object), dyn(oldObject)].all(r, r == null ||
          r.metadata.name.matches('^gpupin-(gpu|mig)-[0-9a-f-]{36}$') &&
          r.spec.taint.key == 'gpupin.io/unavailable' && r.spec.taint.effect == 'NoSchedule' &&
          r.spec.?deviceSelector.?driver.orValue('') == 'gpu.nvidia.com' &&
          has(r.spec.deviceSelector.pool) && has(r.spec.deviceSelector.device))
{{- include "gpupin.prometheusBinding" $claims }}
{{- end }}
