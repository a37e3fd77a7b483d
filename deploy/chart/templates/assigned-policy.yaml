{{ include "gpupin.policy" (list . "assigned" nil) }}
  # A relay hands a pod the devices that the first annotation names, and the second makes it a
  # borrower. A Binding's annotations are copied to its pod, and so are those in a status patch.
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/*, bindings], operations: [CREATE, UPDATE]}
    excludeResourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  matchConditions:
    - name: changes-the-assignment
      expression: |-
        ['gpupin.io/assigned', 'gpupin.io/borrowed'].exists(k, object.metadata.?annotations[?k] !=
          (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?k]))
  validations:
    - message: only gpupin's extender may set, change or remove the annotation gpupin.io/assigned or gpupin.io/borrowed. Leave it out of a new pod, and leave it as it is on a bound one
      reason: Forbidden
      expression: |-
        request.userInfo.username ==
          'system:serviceaccount:{{ include "gpupin.namespace" . }}:gpupin-{{ eq .Values.routing "dedicated" | ternary "scheduler" "extender" }}'
