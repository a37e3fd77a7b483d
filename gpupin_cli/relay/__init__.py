"""What `gpupin relay` knows of a node, and does to it."""
