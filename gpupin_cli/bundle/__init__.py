"""The archive of `gpupin support-bundle`."""
