"""The C++ example of release 0.1, with its own CMakeLists.txt, against the library as it is installed today."""

import subprocess
from pathlib import Path

RELEASED = Path(__file__).resolve().parents[1] / "released" / "0.1"


def test_it_still_finds_the_library_builds_and_runs(prefix, tmp_path):
    subprocess.run(["cmake", "-GNinja", "-S", RELEASED, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    printed = subprocess.check_output([tmp_path / "write_blocks"], text=True, timeout=300)
    assert printed == "sender wrote request 42\n2097152 bytes arrived intact\n"
