"""The relay on a real kubelet. A package, so that its cluster stops after its last test."""
