import json
import os
import subprocess
import sys
import time

import psutil
from safetensors.torch import load_file

SMALL = [
    *("demo", "steps=30", "warmup.max_pairs=960", "warmup.epochs=1", "method.kl=0.01", "learner.zero=2"),
    *("warmup.lr=3e-3", "learner.mode_lr=1e-3", "rollout.max_tokens=24", "eval.problems=60", "checkpoint.every=4"),
]
"""The demo, cut to seconds."""


def start(*arguments, **environment):
    """The command in a process group of its own, as a shell would start it."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return subprocess.Popen(
        [sys.executable, "-m", "paretrain", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=inherited | environment,
        start_new_session=True,
    )


def finish(*arguments, **environment):
    """Its standard output and standard error."""
    process = start(*arguments, **environment)
    try:
        output, errors = process.communicate(timeout=1200)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def wait_for_rows(process, path, count):
    """Returns every process of the run, once its log is this long."""
    deadline = time.monotonic() + 600
    while not (path.exists() and path.read_text().count("\n") >= count):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def running(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def weights(run):
    return {name: value.tolist() for name, value in load_file(run / "model" / "model.safetensors").items()}
