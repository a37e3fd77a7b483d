"""A GPU node with the real kubelet, for the relay's tests and benchmark.

The kubelet and the whole control plane run in Linux namespaces of their own, without root's
rights on the host. Three parts are stand-ins: the container runtime, NVIDIA's device plugin and
NVML. `remote.real_cluster()` starts it all.
"""
