"""The installed library, as another project meets it."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
VERSIONS = """
#include <railyard/railyard.h>

#include <cstdio>

#define MAJOR RAILYARD_VERSION_MAJOR
#define MINOR RAILYARD_VERSION_MINOR
#define PATCH RAILYARD_VERSION_PATCH
#if !RAILYARD_VERSION_AT_LEAST(MAJOR, MINOR, PATCH) || !RAILYARD_VERSION_AT_LEAST(0, 1, 99)
#error "this release or an older one is refused"
#endif
#if RAILYARD_VERSION_AT_LEAST(MAJOR, MINOR, PATCH + 1) || RAILYARD_VERSION_AT_LEAST(MAJOR, MINOR + 1, 0) || \\
    RAILYARD_VERSION_AT_LEAST(MAJOR + 1, 0, 0)
#error "a later release is accepted"
#endif

int main() { std::printf("%d.%d.%d %s", MAJOR, MINOR, PATCH, std::string(railyard::version()).c_str()); }
"""


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


def test_the_example_finds_links_and_runs_it(prefix, tmp_path):
    output("cmake", "-GNinja", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path)
    assert output(tmp_path / "write_blocks") == "sender wrote request 42\n2097152 bytes arrived intact\n"


@pytest.mark.parametrize(("wanted", "found"), [("0.1", True), ("0.2", True), ("0.99", False), ("1.0", False)])
def test_it_is_found_by_projects_that_ask_for_it_or_an_earlier_release(prefix, tmp_path, wanted, found):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(user CXX)\n"
        f'find_package(railyard {wanted} QUIET)\nmessage(STATUS "found=${{railyard_FOUND}}")\n'
    )
    log = output("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"found={found:d}" in log


def test_pkg_config_builds_a_program_whose_headers_and_library_agree_on_the_version(prefix, tmp_path, monkeypatch):
    (description,) = prefix.rglob("pkgconfig/railyard.pc")
    monkeypatch.setenv("PKG_CONFIG_PATH", str(description.parent))
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "railyard"))
    (tmp_path / "versions.cpp").write_text(VERSIONS)
    output("c++", "-std=c++20", tmp_path / "versions.cpp", *flags, "-o", tmp_path / "versions")

    monkeypatch.setenv("LD_LIBRARY_PATH", str(description.parents[1]))
    assert output(tmp_path / "versions").split() == output("pkg-config", "--modversion", "railyard").split() * 2


def test_the_installed_command_runs(prefix):
    assert re.search(r"\d+\.\d+\.\d+", output(prefix / "bin" / "railyard", "--version"))


def test_the_installed_command_finds_an_nccl_plugin_that_exports_only_its_tables(prefix):
    plugin = Path(output(prefix / "bin" / "railyard", "plugin", "nccl").removesuffix("\n"))
    assert plugin.is_relative_to(prefix.resolve())
    symbols = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", plugin)
    assert set(symbols.split()) == {f"ncclNetPlugin_v{version}" for version in range(7, 13)}
    assert not re.search("NEEDED.*(libcuda|libnccl|librailyard)", output("readelf", "--dynamic", plugin))


def test_the_library_exports_the_public_api_and_nothing_else(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include" / "railyard").glob("*.h"))
    public = {*re.findall(r"(?:class|struct) RAILYARD_API (\w+)", headers)}
    public |= {*re.findall(r"^RAILYARD_API [^(]*?(\w+)\(", headers, re.MULTILINE)}

    (library,) = prefix.rglob("librailyard.so")
    symbols = output("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library)
    exported = {re.sub(r"^railyard::(\w+).*", r"\1", symbol) for symbol in symbols.splitlines()}
    assert exported
    assert exported <= public


def test_the_library_loads_without_cuda_or_libfabric(prefix):
    (library,) = prefix.rglob("librailyard.so")
    needed = re.findall(r"NEEDED.*\[(.+)\]", output("readelf", "--dynamic", library))
    assert "libc.so.6" in needed
    assert [name for name in needed if re.match("libcuda|libnvidia|libfabric|libibverbs|libnccl", name)] == []
