"""The private Ray keeps to itself, goes when the command goes, and the same command then resumes exactly."""

import ipaddress
import os
import select
import signal
import socket
import time
from contextlib import suppress

import psutil
import pytest

from tests.runs.helpers import SMALL, finish, rows, running, start, wait_for_rows, weights


def addresses(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections("inet"):
                for end in filter(None, (connection.laddr, connection.raddr)):
                    address = ipaddress.ip_address(end.ip)
                    yield getattr(address, "ipv4_mapped", None) or address


def assert_resumes_exactly(run, unbroken, checkpoint):
    _, errors = finish("train", *SMALL, "--out", run)
    assert f"resuming from {checkpoint}" in errors
    for log in ("warmup.jsonl", "metrics.jsonl"):
        assert rows(run / log) == rows(unbroken / log)
    assert weights(run) == weights(unbroken)


def test_a_run_stays_on_loopback_and_ctrl_c_leaves_nothing_but_a_checkpoint(unbroken, tmp_path):
    run, home = tmp_path / "run", tmp_path / "home"
    home.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # any web request, such as for cloud metadata, lands here
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
        environment |= {"no_proxy": "127.0.0.1,localhost", "NO_PROXY": "127.0.0.1,localhost", "HOME": str(home)}
        process = start("train", *SMALL, "--out", run, **environment)
        try:
            family = wait_for_rows(process, run / "metrics.jsonl", 6)
            seen = set(addresses(family))
        finally:
            os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=120)
        assert not select.select([proxy], [], [], 0)[0]
    assert len(family) > 8
    assert {address.is_loopback for address in seen} == {True}
    assert not running(family)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert not (home / ".ray").exists()
    assert_resumes_exactly(run, unbroken[0], "step-")


@pytest.mark.slow
def test_a_run_killed_in_its_warmup_leaves_no_process_and_resumes_exactly(unbroken, tmp_path):
    process = start("train", *SMALL, "--out", tmp_path)
    try:
        family = wait_for_rows(process, tmp_path / "warmup.jsonl", 10)
    finally:
        process.kill()
    process.wait()
    deadline = time.monotonic() + 180
    while running(family) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not running(family)
    assert_resumes_exactly(tmp_path, unbroken[0], "warmup-")
