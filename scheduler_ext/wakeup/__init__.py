"""Has the scheduler retry waiting pods, since a change in Prometheus is no event to it."""
