"""./dev refuses wrong usage before it installs or builds anything."""

import shutil
import subprocess
from pathlib import Path

import pytest

DEV = Path(__file__).resolve().parents[2] / "dev"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["biuld"], "'biuld'"),
        (["test", "cpp", "pyton"], "'pyton'"),
        (["lint", "tidi"], "'tidi'"),
        (["sanitize", "msan"], "'msan'"),
        (["build", "now"], "no arguments"),
        (["wheel", "3.9"], "'3.9'"),
        ([], "usage"),
    ],
)
def test_wrong_usage_exits_2_and_is_named(arguments, named, tmp_path):
    done = subprocess.run([DEV, *arguments], capture_output=True, text=True, timeout=10, cwd=tmp_path)
    assert done.returncode == 2
    assert named in done.stderr
    assert "==" not in done.stderr


def test_a_portable_wheel_without_micromamba_names_it_and_the_other_way(tmp_path):
    for program in ("bash", "dirname", "readlink", "uname"):
        (tmp_path / program).symlink_to(shutil.which(program))
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    done = subprocess.run([DEV, "wheel", "3.12"], capture_output=True, text=True, timeout=10, env=environment)
    assert done.returncode == 1
    assert "micromamba" in done.stderr
    assert "./dev wheel native" in done.stderr
