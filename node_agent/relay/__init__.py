"""The relay: stands between NVIDIA's device plugin and the kubelet, and hides devices from it.

`fence`, `admission`, `assignments`, `holders`, `faults` and `outside_use` decide, with no I/O and
no clock of their own.
`cluster`, `load`, `kubelet` and `plugin` feed them, `endpoints` answers the kubelet, and `sockets`
keeps all parties connected through their restarts. `relay` runs the loops, under a `watchdog`.
"""
