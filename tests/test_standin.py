"""The tests of tests/devices, on the stand-in for a GPU. It needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = sorted(file.name for file in Path(__file__).parent.glob("devices/test_*.py"))


@pytest.mark.parametrize("file", FILES)
def test_devices_on_the_stand_in(file):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"tests/devices/{file}"],
        env=os.environ | {"HEATTHEORY_TEST_DEVICE": "standin"},
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
