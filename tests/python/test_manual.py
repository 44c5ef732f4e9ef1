"""The programs and commands of the README and the tutorial run as they stand, and the Python reference is complete.

In the tutorial, a Python block begins with a comment that names its file. A `text` block holds lines that the commands
before it must print, in which "..." stands for anything.
"""

import ast
import importlib
import inspect
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import rails as lab_module
from markdown_it import MarkdownIt

import railyard

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
SECONDS = 120


def code_blocks(page, language, section=""):
    """Those under the heading that begins with `section`."""
    blocks, heading, found = MarkdownIt().parse(page.read_text()), "", []
    for i, block in enumerate(blocks):
        if block.type == "heading_open":
            heading = blocks[i + 1].content
        elif block.type == "fence" and block.info == language and heading.startswith(section):
            found.append(block.content)
    return found


def tutorial(language, section=""):
    return code_blocks(DOCS / "tutorial.md", language, section)


def assert_printed(section, output):
    (expected,) = tutorial("text", section)
    for line in expected.splitlines():
        assert re.search(".+".join(map(re.escape, line.split("..."))), output), output


@pytest.fixture
def reader(tmp_path):
    """The options of Popen for a reader's shell: the tutorial's programs are saved, and railyard is installed."""
    for program in tutorial("python"):
        (tmp_path / re.match(r"# (\w+\.py)\n", program)[1]).write_text(program)
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    (tmp_path / "bin").mkdir()
    for name, arguments in (("python", ""), ("railyard", "-m railyard")):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAILYARD_")}
    environment |= {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "RAILYARD_KEY": "the same on both sides"}
    return {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def output_of(process):
    output = process.communicate(timeout=SECONDS)[0]
    assert process.returncode == 0, output
    assert "Traceback" not in output  # A shell does not report the failure of a command that ran in the background.
    return output


def run_script(script, reader):
    with subprocess.Popen(["bash", "-e", "-c", script], start_new_session=True, **reader) as shell:
        try:
            return output_of(shell)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            raise


def test_the_readme_s_example_prints_what_it_says(reader):
    (program,) = code_blocks(ROOT / "README.md", "python")
    reader["env"]["RAILYARD_LISTEN"] = "127.0.0.1"
    del reader["env"]["RAILYARD_KEY"]
    assert run_script(f"python -c {shlex.quote(program)}", reader) == re.search(r"# prints (.+\n)", program)[1]


@pytest.mark.parametrize("section", ["1. ", "2. "])
def test_the_tutorial_on_one_machine(section, reader):
    reader["env"]["RAILYARD_LISTEN"] = "127.0.0.1"
    (script,) = tutorial("sh", section)
    assert_printed(section, run_script(script, reader))


def test_the_tutorial_on_two_machines(rails, reader, tmp_path):
    lab = rails("1gbit", "1gbit")
    (tmp_path / "hosts").write_text(f"{lab.address('b')} node2\n")

    def start(script):
        host = {"# On node1": "a", "# On node2": "b"}[script.splitlines()[0]]
        # `ip netns exec` makes a mount namespace, so only this shell sees the other hosts file.
        return lab.start(host, "bash", "-e", "-c", f"mount --bind hosts /etc/hosts\n{script}", **reader)

    def run_together(*scripts):
        return "".join([output_of(process) for process in [start(script) for script in scripts]])

    receiver, sender, server, client = tutorial("sh", "3. ")
    output = run_together(receiver, sender)
    assert_printed("3. ", output)
    carried = [int(nbytes) for nbytes in re.findall(r"carried (\d+) bytes", output)]
    assert len(carried) > 1
    assert sum(carried) >= 64_000_000
    assert "verified" in run_together(server, client)


def test_the_tutorial_s_benchmark_outlives_a_cut_cable(reader):
    lab_module.skip_without_namespaces()
    lab = lab_module.Lab("4", "256kb")
    reader["env"]["RAILS_LAB"] = lab.name
    (script,) = tutorial("sh", "4. ")
    try:
        assert "verified" in run_script(script, reader)
    finally:
        lab.close()


def names_in(page, section=""):
    """The words in code spans, in the sections whose headings hold `section`."""
    parts = [part for part in re.split(r"^## ", page.read_text(), flags=re.MULTILINE) if section in part.split("\n")[0]]
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", "".join(parts)))))


def exported_names():
    """From each `__all__` outside the private modules. They are read, since some import a whole framework."""
    for path in Path(railyard.__file__).parent.rglob("*.py"):
        if not path.stem.startswith("_") or path.stem == "__init__":
            for names in re.findall(r"^__all__ = (\[.*?\])", path.read_text(), re.MULTILINE | re.DOTALL):
                yield from ast.literal_eval(names)


def members(kind):
    """Its public methods and fields, and the attributes that it sets."""
    names = set(getattr(kind, "__annotations__", ())) | set(getattr(kind, "_fields", ()))
    for name, member in vars(kind).items():
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
            names.add(name)
    names |= set(re.findall(r"self\.([a-z]\w*) = ", inspect.getsource(kind)))
    return {name for name in names if not name.startswith("_")}


def test_the_reference_has_every_exported_name():
    exported = set(exported_names())
    assert {"Engine", "PagedCache", "TornError", "TrainerInfo"} <= exported
    assert exported - names_in(DOCS / "python-api.md") == set()


@pytest.mark.parametrize(
    ("module", "page", "section"),
    [
        ("railyard", "python-api.md", ""),
        ("railyard.kv", "python-api.md", "railyard.kv"),
        ("railyard.weights", "python-api.md", "railyard.weights"),
        ("railyard.nixl", "nixl.md", ""),
    ],
)
def test_the_reference_has_every_member_of_the_exported_classes(module, page, section):
    module = importlib.import_module(module)
    classes = [kind for name in module.__all__ if inspect.isclass(kind := getattr(module, name))]
    assert any(map(members, classes))
    named = names_in(DOCS / page, section)
    assert [f"{kind.__name__}.{name}" for kind in classes for name in members(kind) - named] == []


def test_the_reference_has_every_keyword_of_engine_and_every_code():
    assert set(inspect.signature(railyard.Engine).parameters) <= names_in(DOCS / "settings.md")
    assert {code.value for code in railyard.Code} <= names_in(DOCS / "errors.md")
