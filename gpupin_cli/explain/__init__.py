"""What `gpupin explain` works out about a pod."""
