"""The node agent: from NVML to the node's labels and inventory."""
