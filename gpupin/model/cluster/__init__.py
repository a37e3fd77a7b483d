"""What exists: devices, nodes, pods, resources, selectors, health, readings and quotas."""
