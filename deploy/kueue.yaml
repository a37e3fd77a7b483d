# Kueue beside gpupin: two teams share eight GPUs, and guests borrow a reserved node's four.
# docs/shared-cluster.md explains it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: open}
spec:
  nodeLabels: {pool: open}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: lent}
spec:
  nodeLabels: {pool: reserved}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  cohortName: teams
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: speech}}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    # Add cpu and memory if the pods request them.
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: open, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: robots}
spec:
  cohortName: teams
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: robots}}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: open, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]
---
# In no cohort, since these GPUs can be taken back at any time.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: guests}
spec:
  namespaceSelector: {matchLabels: {gpupin.io/borrow: "true"}}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: lent, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpus, namespace: speech}
spec: {clusterQueue: speech}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpus, namespace: robots}
spec: {clusterQueue: robots}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpus, namespace: guests}
spec: {clusterQueue: guests}
