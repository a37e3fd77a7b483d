"""The `gpupin` command. Verbs import what they need when they run, which keeps `--help` quick."""
