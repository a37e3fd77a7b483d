"""The core that every gpupin service and command shares."""

__version__ = "0.1.0"
