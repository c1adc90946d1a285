"""Join the Ray cluster that we were submitted to, or start a private one."""

import logging
import os
import secrets
import site
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil

from paretrain.actors.placement import Placement, gpu_share
from paretrain.core import UserError
from paretrain.models.source import Source
from paretrain.platform.progress import Progress

PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite the name, this makes Ray bind 127.0.0.1 on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
TUNING = {
    "RAY_worker_niceness": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # By default glibc hands every large tensor back to the kernel, and then pays a page fault to use it again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TOP_PAD_": str(2**27),
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
}

BUSY_SECONDS = 60
"""How long to wait for resources that the cluster has but other work holds."""

MAX_TEMP_PATH = 24
"""Ray makes sockets deep inside its folder, and a socket's path is limited to about 100 bytes."""

_scratch: Path | None = None
"""Set while a private Ray is running."""


def has_cluster() -> bool:
    """`ray job submit` sets RAY_ADDRESS. A Python caller may have connected already."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return connected or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def fetch_weights(source: Source, progress: Progress) -> None:
    """On one machine, download a hub model once and in sight. On a cluster, each node fetches its own."""
    if source.revision is not None and not has_cluster():
        from huggingface_hub import snapshot_download

        progress.stage("fetching")
        try:
            snapshot_download(source.name, revision=source.revision, allow_patterns=["model*.safetensors*"])
        except OSError as error:
            raise UserError(
                f"model: the weights of {source.name} did not download ({type(error).__name__}); "
                "check the connection and the space on disk"
            ) from error


@contextmanager
def connected(learners: int, rollouts: int, scorers: int) -> Iterator[Placement]:
    """A request that cannot be met fails here, since Ray would wait for ever."""
    wanted = Placement(learners, rollouts, scorers, gpu_share=0, cores=None)
    if has_cluster():
        with _joined():
            yield _place(wanted)
    else:
        import torch

        gpus = torch.cuda.device_count()
        gpu_share(learners, rollouts, gpus)
        with private_ray(wanted.cpus, gpus):
            yield _place(wanted)


def _place(wanted: Placement) -> Placement:
    import ray

    supply = ray.cluster_resources()
    if wanted.cpus > supply.get("CPU", 0):
        raise UserError(
            f"the learner needs {wanted.learners} CPUs, the rollout workers {wanted.rollouts} and the scorers "
            f"{wanted.scorers}, but the cluster has {supply.get('CPU', 0):g}; use fewer workers or a larger cluster"
        )
    share = gpu_share(wanted.learners, wanted.rollouts, supply.get("GPU", 0))
    need = {"CPU": wanted.cpus, "GPU": share * (wanted.learners + wanted.rollouts)}
    deadline = time.monotonic() + BUSY_SECONDS
    while short := [kind for kind in need if need[kind] > ray.available_resources().get(kind, 0)]:
        if time.monotonic() > deadline:
            raise UserError(
                f"the run needs {need[short[0]]:g} {short[0]}s, but other work holds too many of the cluster's "
                f"{supply[short[0]]:g}; start it when they are free"
            )
        time.sleep(0.1)
    return replace(wanted, gpu_share=share, cores=_cores() if _scratch else None, scratch=_scratch)


def _cores() -> int:
    """Physical cores that this process may use, within its container's quota."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    quota = int(get_num_cpus(override_docker_cpu_warning=True))
    return min(filter(None, (allowed, psutil.cpu_count(logical=False), quota)))


@contextmanager
def _joined() -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(logging_level=logging.ERROR)
    except ConnectionError as error:
        raise UserError(f"no Ray answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}; unset it to run here") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_ray(cpus: int, gpus: int = 0) -> Iterator[None]:
    """A Ray that listens on loopback alone, contacts nothing, and is gone afterwards."""
    global _scratch
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= MAX_TEMP_PATH else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="pt-", dir=parent, ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, TUNING | dict(os.environ) | PRIVATE),
    ):
        import ray
        from ray._private import auto_init_hook, ray_constants

        # After Ctrl-C, Ray Train's thread can outlive this Ray. Its next call would start a default one.
        auto_init_hook.enable_auto_connect = False

        others = set(psutil.Process().children(recursive=True))
        home = str(Path.home())
        # Unless it finds this file in its home, Ray asks the clouds' metadata addresses who it is.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n", "utf-8")
        try:
            # Ray read the variable behind this constant when it was imported, which may have been long ago.
            with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
                with patch.dict(os.environ, HOME=scratch, PYTHONUSERBASE=site.getuserbase()):
                    ray.init(
                        address="local",
                        num_cpus=cpus,
                        num_gpus=gpus,
                        include_dashboard=False,
                        log_to_driver=False,
                        logging_level=logging.ERROR,
                        runtime_env={"env_vars": {"HOME": home}},
                        _temp_dir=scratch,
                    )
                _scratch = Path(scratch)
                yield
        finally:
            _scratch = None
            ours = [child for child in psutil.Process().children(recursive=True) if child not in others]
            ray.shutdown()
            _end(ours)


def _end(processes: list[psutil.Process]) -> None:
    """Ray's shutdown does not wait for its workers and agents."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)
