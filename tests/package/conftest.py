import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The release build (or $RAILYARD_BUILD), installed and then moved."""
    folder = tmp_path_factory.mktemp("install")
    build = os.environ.get("RAILYARD_BUILD", ROOT / "build" / "release")
    subprocess.run(["cmake", "--install", build, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="session")
def wheel():
    if "RAILYARD_WHEEL" not in os.environ:
        pytest.fail("run ./dev test package, or set RAILYARD_WHEEL")
    return Path(os.environ["RAILYARD_WHEEL"])


@pytest.fixture(scope="session")
def unpacked(wheel, tmp_path_factory):
    """The files of the wheel, as pip lays them out."""
    folder = tmp_path_factory.mktemp("unpacked")
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-index", "--target", folder, wheel], check=True)
    return folder
