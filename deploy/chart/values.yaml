# One release per cluster: its objects have fixed names.

# Install here, not in the release's namespace. For a subchart, since gpupin never checks the pods
# of its own namespace. It must exist.
namespaceOverride: ""
commonLabels: {}    # on every object and pod
podAnnotations: {}  # on every pod

image:
  # No image is published. Build and push one as docs/install.md says, and name it here.
  repository: localhost/gpupin
  tag: ""  # the chart's appVersion
  digest: ""  # sha256:...; if set, it decides which image runs
  pullPolicy: IfNotPresent
  pullSecrets: []
  # How long `helm uninstall` waits for the image, before it says how to do without.
  pullTimeoutSeconds: 60

# How GPU pods reach the extender: dedicated, default-scheduler or none.
routing: dedicated
# How the runtime hands over a pinned device: env, cdi, nri or dra. `gpupin doctor` says which fits.
injection: env
dra:
  # With injection: dra, taint each device that is cordoned, sick or in outside use, so that no claim
  # gets it. The cluster must serve DeviceTaintRules, and dcgm-exporter must tolerate the taint.
  taintRules: false
# For pinned pods that name none. With cdi, empty means nvidia.
runtimeClass: ""
# Whether pins and ordinary pods may share a node that has no relay: forbid or allow.
mixing: forbid
# Whether a namespace without the label gpupin.io/pins may name devices: allow or deny.
pins: allow
# Whether pods may be evicted: for one of higher priority, for an owner, or to reclaim GPUs.
preemption: true
# No further preemption begins in a minute in which this many pods have been evicted.
maxEvictionsPerMinute: 60
# The longest grace period of a pod that is evicted for any reason but its priority.
maxGraceSeconds: 120
line:
  # A pod that has waited so long for several GPUs gets a node held for it. That makes small pods
  # wait longer, so 0 turns it off. 1800 is a good start.
  afterSeconds: 0
  # The most that such holds cover, of the nodes that could serve the pod. One node always may be.
  maxNodesPercent: 25
reclaim:
  # The notice of a pod that is past the limits in its namespace's labels.
  noticeSeconds: 1800
# Pod labels or annotations that name a person, such as hub.jupyter.org/username. The first that is
# set counts. The metrics of usage then name each user, and that of notices each pod too.
userLabels: []
# How long, in all, a waiting pin may keep requests off a whole node, where gpupin cannot keep them
# off its devices alone.
nodeHoldSeconds: 600
# binpack or spread.
strategy: binpack
# Extended resources other than NVIDIA's default names that stand for GPUs, as NAME or NAME=MODEL.
gpuResources: []
# Taints that merely mark GPU nodes, as KEY or KEY=VALUE. GPUs behind any other do not count as free.
gpuTaints: [nvidia.com/gpu, sku=gpu, gpu=true, dedicated=gpu]

# The webhook is never called for these, nor for gpupin's own namespace. Their pods are never evicted.
exemptNamespaces:
  - kube-system
  - gpu-operator
  - nvidia-gpu-operator
  - nvidia-device-plugin
  - nvidia-dra-driver-gpu

prometheus:
  url: ""       # without one, GPUs that are busy outside Kubernetes look free
  selector: ""  # for a Prometheus that holds several clusters: cluster="prod"
  headers: {}   # for Mimir: {X-Scope-OrgID: team-a}
  # A Secret that is mounted at /etc/gpupin/prometheus, for the files below to name.
  secretName: ""
  tokenFile: ""
  username: ""
  passwordFile: ""
  caFile: ""
  # Bound to the extender and the dashboard. On OpenShift: cluster-monitoring-view.
  clusterRole: ""
  timeoutSeconds: 10
  metrics:
    memoryUsed: DCGM_FI_DEV_FB_USED
    memoryFree: DCGM_FI_DEV_FB_FREE
    gpuPercent: DCGM_FI_DEV_GPU_UTIL
    engineRatio: DCGM_FI_PROF_GR_ENGINE_ACTIVE

# Between two polls of Prometheus. Above 2,500 GPUs it grows, to staleSeconds / 6 at most.
refreshSeconds: 5
maxLagSeconds: 45
staleSeconds: 90
busyMemoryMib: 64
busyPercent: 5
idlePercent: 50
idleSeconds: 600

log:
  level: info   # debug, info, warning or error
  format: text  # or json, with the fields pod, node and devices

certificates:
  # managed: gpupin keeps its own CA. cert-manager: it does. secret: you do.
  source: managed
  caLifetimeSeconds: 31536000  # managed
  issuerRef: {}                # cert-manager; empty makes a CA for gpupin alone
  secretName: ""               # secret: tls.crt and tls.key for gpupin-webhook.<namespace>.svc
  caBundle: ""                 # secret: the PEM of its CA

webhook:
  replicas: 2
  port: 8443
  servicePort: 443
  # A stopping replica serves on for this long, until the API servers have stopped calling it.
  drainSeconds: 5
  # For API servers that cannot reach pod addresses, as on EKS with another CNI than Amazon's.
  hostNetwork: false
  # On both webhook configurations.
  annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

scheduler:
  replicas: 2
  port: 10259
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # the cluster's version at each helm install or upgrade
  # Merged over the KubeSchedulerConfiguration.
  configuration: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}

extender:
  port: 8888
  # With dedicated routing, the scheduler scores at most this many of the best nodes.
  shortlist: 8
  # With default-scheduler routing: tls.crt, tls.key and ca.crt from `gpupin certs`.
  tlsSecretName: gpupin-extender-tls
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

agent:
  enabled: true
  port: 8081
  intervalSeconds: 30
  # NVML shows MIG slices only to a privileged container. With no MIG, turn this off.
  privileged: true
  # Empty means runtimeClass, or nvidia with cdi.
  runtimeClassName: ""
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
          - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: Exists}]
          - matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: Exists}]
  tolerations:
    - operator: Exists
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

relay:  # runs on the nodes that have the label gpupin.io/relay, which `gpupin relay enable` sets
  # Enable it on every node that has these labels, now or later, in this mode: fence or exact.
  nodeSelector: {}
  mode: fence
  port: 8083
  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # While it is down, no GPU pod can start on its node.
  priorityClassName: system-node-critical
  tolerations:
    - operator: Exists
  resources:
    requests: {cpu: 20m, memory: 80Mi}
    limits: {memory: 256Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

rollout:  # runs with relay.nodeSelector
  port: 8084
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}

claims:  # runs with injection: dra
  port: 8082
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

dashboard:
  enabled: true
  port: 8080
  # Show pod names to everyone who reaches the page, without a token.
  publicNames: false
  # Who may read it through the API server, as the gpupin command does; see docs/access.md.
  viewers:
    - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
  ingress:
    enabled: false
    host: ""
    className: ""
    annotations: {}
    tls: []  # [{secretName: gpupin-dashboard-tls, hosts: [gpus.example.com]}]
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 768Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# For all but the agent and the relay.
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""

networkPolicy:
  enabled: true
  # Who may reach the ports other than the webhook's. Empty is anyone. Include Prometheus,
  # an ingress controller, and the API servers, through which the command reads the dashboard.
  from: []

monitoring:
  enabled: false  # needs the Prometheus Operator's CRDs
  labels: {}
  # Alert when the idle jobs of a namespace have wasted this many GPU-hours.
  idleGpuHours: 24
  # Alert when a GPU pod has waited so long for a node.
  longWaitHours: 12
  grafana:  # a ConfigMap with a dashboard, for Grafana's sidecar; it needs no CRD
    enabled: false
    labels: {grafana_dashboard: "1"}
    namespace: ""  # gpupin's
