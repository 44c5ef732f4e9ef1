"""The examples of today and of release 0.1, each of which checks its own result."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
RELEASED = Path(__file__).resolve().parents[1] / "released" / "0.1"
DOWNLOAD_SECONDS = 240
DOWNLOAD = """
import huggingface_hub, pathlib
def fetch(**options):
    files = ["*.json", "*.txt", "model.safetensors"]
    return huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files, **options)
try:
    folder = fetch(local_files_only=True)
    assert all(pathlib.Path(folder, name).exists() for name in ("model.safetensors", "config.json", "tokenizer.json"))
except Exception:
    folder = fetch()
print(folder)
"""


def run(example, *arguments):
    command = [sys.executable, example, "--listen", "127.0.0.1", *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=240, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def distilgpt2():
    try:
        done = subprocess.run(
            [sys.executable, "-c", DOWNLOAD], capture_output=True, text=True, timeout=DOWNLOAD_SECONDS
        )
    except subprocess.TimeoutExpired:
        pytest.skip(f"distilgpt2 did not download within {DOWNLOAD_SECONDS} s")
    if done.returncode != 0:
        pytest.skip(f"distilgpt2 could not be downloaded: {done.stderr.strip().splitlines()[-1]}")
    return done.stdout.strip()


@pytest.mark.parametrize("folder", [EXAMPLES, RELEASED], ids=["today", "0.1"])
def test_decoding_from_a_transferred_cache_gives_one_process_s_tokens(folder, distilgpt2):
    assert "20 tokens, decoded on" in run(folder / "disaggregated_inference.py", "--model", distilgpt2)


def test_tensor_parallel_workers_follow_an_fsdp_trainer_and_a_late_replica_follows_them():
    assert "a late replica got step 2 from the running one" in run(EXAMPLES / "weight_sync.py")


def test_the_weight_sync_of_release_0_1_still_runs():
    assert "step 2: 3 workers answer as the trainer does" in run(RELEASED / "weight_sync.py")
