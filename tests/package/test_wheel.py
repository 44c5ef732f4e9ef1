"""The wheel at $RAILYARD_WHEEL, and pip's own build from a git URL."""

import json
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
from programs import PLUGIN_NAMES, ROOT, TRANSFER, binaries_in, run

# What any Linux with Python has, by the manylinux policy.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so.*")


@pytest.fixture(scope="module")
def clean(wheel, tmp_path_factory):
    """A Python environment that holds the wheel and nothing else."""
    folder = tmp_path_factory.mktemp("clean")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-index", wheel, cwd=folder)
    return folder


def test_the_package_moves_bytes_with_no_other_package(clean):
    assert run(clean / "bin/python", "-c", TRANSFER, cwd=clean, env={}).stdout == "hello []\n"


def test_the_command_measures_and_keeps_its_exit_status(clean):
    command = clean / "bin/railyard"
    result = json.loads(run(command, "bench", "--size", "1M", "--iters", "2", "--json", cwd=clean, env={}).stdout)
    assert result["verified"]
    assert "--no-such-option" in run(command, "bench", "--no-such-option", status=2).stderr


def test_the_command_names_an_nccl_plugin_that_loads(clean):
    plugin = run(clean / "bin/railyard", "plugin", "nccl", cwd=clean, env={}).stdout.removesuffix("\n")
    assert Path(plugin).is_relative_to(clean.resolve())
    names = run(clean / "bin/python", "-c", PLUGIN_NAMES, plugin, env={"NCCL_NET": "railyard"}).stdout
    assert names.split() == ["railyard"] * 5


def test_every_library_that_it_links_is_inside_it(unpacked):
    binaries = binaries_in(unpacked)
    assert {"railyard", "_core", "libnccl-net-railyard"} <= {path.name.split(".")[0] for path in binaries}
    needed = set(re.findall(r"NEEDED.*\[(.+)\]", run("readelf", "--dynamic", *binaries).stdout))
    assert {name for name in needed if not SYSTEM_LIBRARY.fullmatch(name)} <= {path.name for path in binaries}
    assert not [path.name for path in binaries if re.match("libcuda|libfabric|libibverbs", path.name)]


def test_the_extension_shares_no_symbol_with_other_modules(unpacked):
    (extension,) = unpacked.glob("railyard/_core.*.so")
    assert run("nm", "--dynamic", "--defined-only", "--format=just-symbols", extension).stdout == "PyInit__core\n"


def test_the_package_and_the_command_have_the_version_of_the_wheel(wheel, clean):
    version = wheel.name.split("-")[1]
    assert run(clean / "bin/python", "-c", "import railyard; print(railyard.__version__)").stdout.split() == [version]
    assert version in run(clean / "bin/railyard", "--version").stdout.split()


def test_it_has_its_types(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert {"railyard/py.typed", "railyard/_core.pyi"} <= set(archive.namelist())


def pip_install_from_git(folder, *options, status=0):
    """Builds in a folder beside that of the release preset, so as to share its compiler cache."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    environment = os.environ | {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder)}
    environment |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--check-build-dependencies")
    settings = ("--config-settings=build-dir=build/wheel", *options)
    return run(*pip, *settings, "--target", folder / "site", f"git+{ROOT.as_uri()}", status=status, env=environment)


@pytest.mark.timeout(1000)
def test_pip_installs_it_from_a_git_url(tmp_path):
    pip_install_from_git(tmp_path)
    assert run(sys.executable, "-c", TRANSFER, cwd=tmp_path / "site", env={}).stdout == "hello []\n"
    assert "bench" in run(sys.executable, "-m", "railyard", "--help", cwd=tmp_path / "site").stdout


def test_pip_names_a_missing_system_package(tmp_path):
    options = [
        f"--config-settings=cmake.define.{x}" for x in ("CMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "RAILYARD_CUDA=OFF")
    ]
    complaint = pip_install_from_git(tmp_path, *options, status=1).stderr
    assert "railyard needs fmt. On Debian or Ubuntu: apt-get install libfmt-dev" in complaint
    assert re.search("All that the build needs: .*libsodium-dev", complaint)
