apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpureservations.gpupin.io
  labels:
    {{- include "gpupin.labels" (list . "reservations") | nindent 4 }}
  annotations:
    # Deleting it would delete every reservation.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: gpupin.io
  scope: Cluster
  names: {kind: GPUReservation, plural: gpureservations, singular: gpureservation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Namespaces, type: string, jsonPath: .spec.namespaces}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: GPUs, type: integer, jsonPath: .status.gpus}
        - {name: Satisfied, type: string, jsonPath: '.status.conditions[?(@.type=="Satisfied")].status'}
        - {name: Lend, type: boolean, jsonPath: .spec.lend}
        - {name: Start, type: string, jsonPath: .status.start}
        - {name: End, type: string, jsonPath: .status.end}
        - {name: Repeat, type: string, jsonPath: .spec.repeat.schedule, priority: 1}
        - {name: Reason, type: string, jsonPath: .spec.reason, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps GPUs for the pods of some namespaces, its owners.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - {rule: size(self.metadata.name) <= 63, message: "its name may have at most 63 characters"}
          properties:
            metadata: {type: object}
            spec:
              description: Which GPUs are kept, for whom, and when.
              type: object
              required: [namespaces]
              x-kubernetes-validations:
                - rule: "[has(self.count), has(self.nodes), has(self.devices)].exists_one(given, given)"
                  message: set exactly one of count, nodes and devices
                - rule: has(self.count) || !(has(self.selector) || has(self.sameNode) && self.sameNode)
                  message: selector and sameNode go only with count; remove them
                - rule: "!(has(self.start) && has(self.end)) || self.end > self.start"
                  message: its end is not after its start; set a later end, or none
              properties:
                namespaces:
                  description: The owners. Their requests, selectors and pins take these GPUs first.
                  type: array
                  minItems: 1
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"}
                count:
                  description: So many whole GPUs. gpupin chooses them, and replaces any that fail.
                  type: integer
                  minimum: 1
                  maximum: 4096
                nodes:
                  description: All GPUs of these nodes.
                  type: array
                  minItems: 1
                  maxItems: 500
                  x-kubernetes-list-type: set
                  items: {type: string, minLength: 1, maxLength: 253}
                devices:
                  description: These GPUs or MIG slices, by their whole UUIDs, as `gpupin gpus` lists them. A GPU's slices go with it.
                  type: array
                  minItems: 1
                  maxItems: 4096
                  x-kubernetes-list-type: set
                  items: {type: string, minLength: 1, maxLength: 100}
                selector:
                  description: With count, which GPUs will do.
                  type: object
                  properties:
                    model: {type: string, maxLength: 1000, description: 'One of these models, such as "A100, H100".'}
                    minMemory: {type: string, maxLength: 20, description: "At least this much memory, such as 40GB."}
                    nvlink: {type: boolean, description: "NVLink joins every two of them, so they are on one node."}
                sameNode:
                  description: With count, all of them are on one node.
                  type: boolean
                start:
                  description: When it begins, such as "2027-01-11T08:00:00Z". By default, at once.
                  type: string
                  format: date-time
                end:
                  description: When it ends. By default, never. The owners' pods then run on.
                  type: string
                  format: date-time
                repeat:
                  description: Between start and end, it is in force only at these times.
                  type: object
                  required: [schedule, duration]
                  properties:
                    schedule: {type: string, maxLength: 200, description: 'When each period begins, as in a CronJob: "0 9 * * TUE".'}
                    duration: {type: string, maxLength: 40, description: "How long each period lasts, such as 3h or 1h30m."}
                    timeZone: {type: string, maxLength: 64, description: "That of the schedule, such as Europe/Berlin. By default, UTC."}
                notice:
                  description: >-
                    How long before its start the GPUs are closed to other pods, and how long a pod that is on one has
                    before it may be evicted for an owner.
                  type: string
                  maxLength: 40
                  default: 1h
                lend:
                  description: Pods with gpupin.io/borrow may use the GPUs until an owner needs them.
                  type: boolean
                  default: false
                reason:
                  description: What it is for. Whoever sees its owners' pods can read this.
                  type: string
                  maxLength: 200
            status:
              description: Written by gpupin's leading extender. The webhook and the relays follow it.
              type: object
              properties:
                phase: {type: string, description: "Scheduled, Preparing, Active or Ended."}
                devices:
                  description: The UUIDs that it has while it is Preparing or Active.
                  type: array
                  items: {type: string}
                gpus: {type: integer, description: "The number of cards that those are on."}
                start: {type: string, format: date-time, description: "Of the period that is running, or else of the next."}
                end: {type: string, format: date-time, description: "Of that period."}
                observedGeneration: {type: integer, description: "The generation of the spec that this is for."}
                conditions:
                  description: Satisfied is False while it falls short. ServesRequests is False where only pins can use it.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: "Satisfied or ServesRequests."}
                      status: {type: string, description: "True or False."}
                      reason: {type: string, description: "Why, in one word."}
                      message: {type: string, description: "Why, and what to do."}
                      lastTransitionTime: {type: string, format: date-time, description: "Since when it has had this status."}
---
# For whoever has the role `view` in the whole cluster. Only cluster admins may write them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpupin.clusterMetadata" (list . "reservations") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [gpupin.io], resources: [gpureservations], verbs: [get, list, watch]}
