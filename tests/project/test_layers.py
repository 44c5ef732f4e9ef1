"""Each folder includes only from itself and the folders below it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Lowest first. "railyard" is the public API, in include/.
LAYERS = [
    "railyard",
    "base",
    "topology",
    "codec",
    "memory",
    "wire",
    "schedule",
    "session",
    "net",
    "transport",
    "datapath",
    "engine",
    "nccl",
    "tools",
]
# These drive the engine through its public API.
ABOVE_THE_API = {"nccl", "tools"}
ENGINE_INTERNALS = {"schedule", "session", "net", "datapath", "engine"}


def includes(folder):
    """(file, included path) for every #include below `folder`."""
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in {".h", ".cpp", ".cu", ".cuh"}]
    assert sources, f"no sources in {folder}"
    pattern = re.compile(r'^\s*#\s*include\s*["<](.+)[">]', re.MULTILINE)
    return [(str(path.relative_to(ROOT)), name) for path in sources for name in pattern.findall(path.read_text())]


def reaching(folder, forbidden):
    prefixes = tuple(f"{layer}/" for layer in (*forbidden, ".."))
    return [(file, name) for file, name in includes(folder) if name.startswith(prefixes) and name != "net/if.h"]


@pytest.mark.parametrize("layer", sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir()))
def test_a_folder_includes_nothing_above_it(layer):
    forbidden = set(LAYERS[LAYERS.index(layer) + 1 :])
    if layer in ABOVE_THE_API:
        forbidden |= ENGINE_INTERNALS
    assert reaching(f"src/{layer}", forbidden) == []


@pytest.mark.parametrize("layer", ["wire", "schedule", "session"])
def test_the_layers_that_the_simulator_runs_do_no_input_or_output(layer):
    of_the_system = re.compile(r"sys/.*|unistd\.h|thread|base/(fd|files|poller|thread|background_tasks)\.h")
    assert [(file, name) for file, name in includes(f"src/{layer}") if of_the_system.fullmatch(name)] == []


def test_public_headers_include_only_each_other_and_the_standard_library():
    assert [(file, name) for file, name in includes("include") if not re.fullmatch(r"railyard/\w+\.h|\w+", name)] == []
