"""What the tests of the wheel run."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRANSFER = """
import railyard, sys
with railyard.Engine(listen="127.0.0.1") as a, railyard.Engine(listen="127.0.0.1") as b:
    out = bytearray(5)
    a.connect(b.address).send(b"hello")
    b.accept(10).recv(out).wait(10)
print(out.decode(), [name for name in ("numpy", "torch", "cupy", "jax") if name in sys.modules])
"""
PLUGIN_NAMES = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
print(*(ctypes.c_char_p.in_dll(library, f"ncclNetPlugin_v{version}").value.decode() for version in range(8, 13)))
"""


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def binaries_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
