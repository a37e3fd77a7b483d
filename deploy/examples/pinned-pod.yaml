# The UUIDs in these examples are those of `gpupin demo --keep`. `gpupin gpus` lists yours.
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: ubuntu:24.04
      command: [nvidia-smi, -L]
      env:
        - name: NVIDIA_VISIBLE_DEVICES
          value: GPU-d8c4ed12-2f82-6808-816c-727077b457fa
