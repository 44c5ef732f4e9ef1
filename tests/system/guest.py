"""Runs a script in a virtual machine, with tools/guest."""

import subprocess
from pathlib import Path

import pytest

TOOL = Path(__file__).resolve().parents[2] / "tools/guest"
CANNOT_RUN_A_GUEST = 77


def run_guest(folder, *arguments):
    """The script leaves its files in `folder`. It skips the test on a machine that cannot run a guest."""
    result = subprocess.run([TOOL, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode == CANNOT_RUN_A_GUEST:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
