# An ordinary request. It goes to a node that has two GPUs which nobody holds or uses.
apiVersion: batch/v1
kind: Job
metadata:
  name: any-two-gpus
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [nvidia-smi, -L]
          resources:
            limits:
              nvidia.com/gpu: 2
