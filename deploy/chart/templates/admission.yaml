apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "gpupin.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- include "gpupin.podWebhooks" (list . "mutate") | nindent 2 }}
  # In every namespace, the exempt ones too, since that is where NVIDIA's device plugin runs.
  - name: device-plugin.gpupin.io
    failurePolicy: Ignore  # a plugin that bypasses the relay is better than none
    timeoutSeconds: 5
    {{- include "gpupin.webhookClient" (list . "device-plugin") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: is-the-device-plugin
        expression: |-
          object.spec.containers.exists(c, c.name in ['nvidia-device-plugin', 'nvidia-device-plugin-ctr'])
  # A second `kubectl apply` of a bare Pod would undo the edits, which Kubernetes forbids.
  - name: reapply.gpupin.io
    failurePolicy: Ignore
    timeoutSeconds: 5
    {{- include "gpupin.webhookEntry" (list . "mutate") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: changes-a-gpu-pod
        expression: |-
          (object.spec != oldObject.spec ||
            object.metadata.?annotations.orValue({}).exists(k, {{ include "gpupin.cel.isNriAnnotation" . }} &&
              object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k])) &&
          [oldObject].exists(p,
            {{- include "gpupin.cel.usesGpus" . | nindent 12 }})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "gpupin.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- include "gpupin.podWebhooks" (list . "validate") | nindent 2 }}
  - name: updates.gpupin.io
    failurePolicy: Fail
    {{- include "gpupin.webhookEntry" (list . "validate") | nindent 4 }}
    rules:
      # A status update can change labels too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    matchConditions:
      - name: changes-a-pin
        expression: |-
          [[object.metadata, oldObject.metadata], [oldObject.metadata, object.metadata]].exists(m,
            m[0].?labels.orValue({}).exists(k, {{ include "gpupin.cel.isPinLabel" . }} &&
              m[0].?labels[?k] != m[1].?labels[?k]) ||
            m[0].?annotations.orValue({}).exists(k,
              ({{ include "gpupin.cel.isPinAnnotation" "m[0].annotations" }} || k == 'gpupin.io/share') &&
              m[0].?annotations[?k] != m[1].?annotations[?k]))
  - name: workloads.gpupin.io
    failurePolicy: Ignore  # it only warns
    timeoutSeconds: 5
    {{- include "gpupin.webhookEntry" (list . "validate") | nindent 4 }}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets, replicasets]
        operations: [CREATE, UPDATE]
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: someone-reads-the-warning
        expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))"
      - name: changes-the-spec
        expression: oldObject == null || object.spec != oldObject.spec
      - name: uses-gpus
        expression: |-
          [object.spec.?jobTemplate.?spec.orValue(object.spec).template].exists(p,
            {{- include "gpupin.cel.usesGpus" . | nindent 12 }})
  - name: reservations.gpupin.io
    failurePolicy: Fail
    {{- include "gpupin.webhookClient" (list . "reservation") | nindent 4 }}
    rules:
      - {apiGroups: [gpupin.io], apiVersions: [v1alpha1], resources: [gpureservations], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: changes-the-spec
        expression: oldObject == null || object.spec != oldObject.spec
