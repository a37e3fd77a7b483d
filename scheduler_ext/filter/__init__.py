"""The filter and prioritize calls: which nodes fit a pod, and which of them is best."""
