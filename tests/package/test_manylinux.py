"""The wheel at $RAILYARD_WHEEL, on the oldest system and the GPUs that it claims to support.

$RAILYARD_MANYLINUX is the folder in which ./dev keeps the conda environments that tools/manylinux describes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from programs import PLUGIN_NAMES, ROOT, TRANSFER, binaries_in, run

MANYLINUX = Path(os.environ.get("RAILYARD_MANYLINUX", ""))
TOOLCHAIN = MANYLINUX / "toolchain"
COMPILER = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-g++"
PYTHON = "{}.{}".format(*sys.version_info)
pytestmark = pytest.mark.skipif(
    "RAILYARD_MANYLINUX" not in os.environ, reason="./dev builds the portable wheel only on x86-64, with micromamba"
)

LOADED_LIBRARIES = """
import os, railyard
print(os.confstr("CS_GNU_LIBC_VERSION"))
print(*sorted({line.split()[-1] for line in open("/proc/self/maps") if "libstdc++" in line or "libgcc_s." in line}))
"""
# An error crosses the C++ runtime that is linked into the extension.
REFUSAL = """
import railyard
try:
    railyard.Engine(listen="127.0.0.1", transport="pigeon")
except railyard.Error as error:
    print(error)
"""
INSTRUCTION_SETS = """
#include <hwy/targets.h>
#include <cstdio>
int main() { std::printf("%llx", hwy::SupportedTargets() & (HWY_SSSE3 | HWY_SSE4 | HWY_AVX2 | HWY_AVX3)); }
"""
ENTER = 'for f in dev proc sys; do mount --rbind "/$f" "$0/$f"; done; exec chroot "$0" "$@"'


@pytest.fixture(scope="module")
def on_rhel8(unpacked, tmp_path_factory):
    """Runs a command in a root that holds only Python, the wheel, and the C and C++ libraries of RHEL 8."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("changing the root needs root and mount namespaces")
    root = tmp_path_factory.mktemp("rhel8")
    oldest, python = MANYLINUX / "oldest", MANYLINUX / f"python-{PYTHON}"
    shutil.copytree(oldest / "x86_64-conda-linux-gnu/sysroot/lib64", root / "lib64", symlinks=True)
    for library in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(oldest / "lib" / library, root / "lib64")
    # conda's Python would prefer the new C++ libraries beside it.
    newer = shutil.ignore_patterns("libstdc++*", "libgcc_s*", "site-packages", "__pycache__")
    shutil.copytree(python / "lib", root / "usr/lib", symlinks=True, ignore=newer)
    shutil.copytree(unpacked, root / f"usr/lib/python{PYTHON}/site-packages")
    for folder in ("dev", "proc", "sys", "tmp", "usr/bin"):
        (root / folder).mkdir()
    shutil.copy(python / "bin/python", root / "usr/bin")

    def inside(*arguments):
        enter = ("unshare", "--mount", "sh", "-ec", ENTER, root)
        return run(*enter, "/usr/bin/python", *arguments, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}).stdout

    yield inside
    shutil.rmtree(root)


def test_its_name_lets_pip_install_it_on_glibc_2_28(wheel, tmp_path):
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--only-binary=:all:", "--target", tmp_path)
    run(*pip, "--platform=manylinux_2_28_x86_64", wheel)


def test_it_loads_beside_the_libraries_of_rhel_8(on_rhel8):
    assert on_rhel8("-c", LOADED_LIBRARIES) == "glibc 2.28\n/lib64/libgcc_s.so.1 /lib64/libstdc++.so.6\n"


def test_the_package_works_on_rhel_8(on_rhel8):
    assert on_rhel8("-c", TRANSFER) == "hello []\n"
    assert "pigeon" in on_rhel8("-c", REFUSAL)


@pytest.mark.parametrize("transport", ["tcp", "local"])
def test_the_command_moves_verified_bytes_on_rhel_8(on_rhel8, transport):
    bench = ("bench", "--transport", transport, "--size", "4M", "--iters", "2", "--json")
    assert json.loads(on_rhel8("-m", "railyard", *bench))["verified"]


def test_it_compresses_and_encrypts_on_rhel_8(on_rhel8):
    bench = ("bench", "--transport", "tcp", "--size", "4M", "--iters", "2", "--json")
    result = json.loads(on_rhel8("-m", "railyard", *bench, "--data", "bf16", "--compress", "on", "--encrypt"))
    assert result["verified"]
    assert result["encrypted"]
    assert result["wire_bytes"] < 0.8 * result["bytes"]


def test_the_nccl_plugin_loads_on_rhel_8(on_rhel8):
    plugin = on_rhel8("-m", "railyard", "plugin", "nccl").removesuffix("\n")
    choose = "import os; os.environ['NCCL_NET'] = 'railyard'"
    assert on_rhel8("-c", choose + PLUGIN_NAMES, plugin).split() == ["railyard"] * 5


def test_it_looks_for_no_library_on_the_machine_that_built_it(unpacked):
    dynamic = run("readelf", "--dynamic", *binaries_in(unpacked)).stdout
    folders = ":".join(re.findall(r"R(?:UN)?PATH.*\[(.+)\]", dynamic)).split(":")
    assert [folder for folder in folders if not folder.startswith("$ORIGIN")] == []


def test_it_has_the_licence_of_each_library_inside_it(unpacked):
    copied = {path.name.rsplit("-", 1)[0] for path in (unpacked / "railyard.libs").iterdir()}
    packages = {"libgcrypt": "libgcrypt-devel", "libisal": "isa-l", "libpugixml": "pugixml"}
    compiled_in = {
        "cli11",
        "cuda-cudart-static_linux-64",
        "fmt",
        "libhwy",
        "libstdc++",
        "nanobind",
        "nlohmann_json",
        "tomlplusplus",
    }
    for package in compiled_in | {packages.get(library, library) for library in copied}:
        text = "".join(path.read_text() for path in (unpacked / "railyard/licenses" / package).iterdir())
        assert re.search("permission|redistribut", text, re.IGNORECASE), package


@pytest.mark.parametrize("binary", ["_core.*.so", "bin/railyard", "lib/libnccl-net-railyard.so"])
def test_each_kernel_has_machine_code_from_turing_to_blackwell(unpacked, binary):
    (path,) = (unpacked / "railyard").glob(binary)
    cuobjdump = TOOLCHAIN / "bin/cuobjdump"
    machine_code = re.findall(r"sm_(\d+)\.cubin", run(cuobjdump, "--list-elf", path).stdout)
    modules = len(re.findall(r"sm_75\.ptx", run(cuobjdump, "--list-ptx", path).stdout))
    assert modules > 0
    assert sorted(map(int, machine_code)) == sorted([75, 80, 90, 100, 120] * modules)
    # A runtime of CUDA 13 would need driver 580.
    assert set(re.findall(r"\.version (\d+)\.", run(cuobjdump, "--dump-ptx", path).stdout)) == {"8"}


def test_the_code_asks_for_nothing_that_driver_535_lacks():
    """What is newer must be behind `#if CUDA_VERSION`, and be looked up with find_entry_point(), which may fail."""
    uses_cuda = re.compile(r'#include (<cuda|"memory/cuda/)')
    sources = [path for path in (ROOT / "src").rglob("*.cpp") if uses_cuda.search(path.read_text())]
    assert ROOT / "src/memory/cuda/driver.cpp" in sources
    folders = (MANYLINUX / "oldest/targets/x86_64-linux/include", ROOT / "include", ROOT / "src", TOOLCHAIN / "include")
    options = ("-std=c++20", "-fsyntax-only", "-DRAILYARD_HAS_CUDA=1", "-DFMT_DEPRECATED_HEAVY_CORE")
    text = "".join(f'#include "{path}"\n' for path in sorted(sources)) + "static_assert(CUDA_VERSION == 12020);\n"
    run(COMPILER, *options, *(f"-I{folder}" for folder in folders), "-xc++", "-", input=text)


def test_the_codec_chooses_the_instruction_sets_that_libhwy_would(tmp_path):
    def chosen_with(*provider):
        (tmp_path / "main.cpp").write_text(INSTRUCTION_SETS)
        run(COMPILER, f"-I{TOOLCHAIN}/include", tmp_path / "main.cpp", *provider, "-o", tmp_path / "main")
        return int(run(tmp_path / "main").stdout, 16)

    assert chosen_with(ROOT / "tools/manylinux/highway.cpp") == chosen_with(TOOLCHAIN / "lib/libhwy.so") != 0
