"""Programs that `.ci/run` installs, and that a developer need not have."""

import os
import shutil

import pytest


def program(name):
    """Its path. Without it the test is skipped, but fails in CI."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path
