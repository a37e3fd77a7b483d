# Two replicas on one MIG slice. Without the annotation, the second would wait for the first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shared-slice
spec:
  replicas: 2
  selector:
    matchLabels: {app: shared-slice}
  template:
    metadata:
      labels: {app: shared-slice}
      annotations:
        gpupin.io/share: "true"
    spec:
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: MIG-67b876ce-dc3e-d91a-752c-0e14d482e79d
