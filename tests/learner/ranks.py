"""Learner ranks in processes of their own, without Ray. Importing is slow, so they serve one test after another."""

import gc
import json
import logging
import multiprocessing
import os
import pickle
import tempfile
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist

from paretrain.actors.process import settle
from paretrain.models import tensors

HANG_SECONDS = 240
NO_CLIPPING = 1e9


class Ranks:
    def __init__(self, size, folder, device="cpu"):
        self.size, self._folder, self._device = size, folder, device
        self._processes, self._pipes = [], []

    def each(self, function, arguments):
        """Calls `function(rank, *arguments[index])` on every rank, where `rank.learner` is its learner."""
        if not self._processes:
            self._spawn()
        try:
            for pipe, own in zip(self._pipes, arguments, strict=True):
                pipe.send_bytes(pickle.dumps((function, own)))
            replies = {}
            while waiting := [pipe for pipe in self._pipes if pipe not in replies]:
                ready = wait(waiting, HANG_SECONDS)
                assert ready, "the ranks hang"
                file = ready[0].recv()
                failure, replies[ready[0]] = pickle.loads(file.read_bytes())
                file.unlink()
                assert failure is None, failure
        except BaseException:
            self.close()  # the others may wait in a collective for ever; the next test gets new ones
            raise
        return [replies[pipe] for pipe in self._pipes]

    def all(self, function, *arguments):
        return self.each(function, [arguments] * self.size)

    def call(self, method, *arguments):
        return self.all(_call, method, *arguments)

    def start(self, spec, **settings):
        """A new learner, which by default does not clip."""
        self.all(_start, spec, {"max_grad_norm": NO_CLIPPING, **settings})

    def start_from(self, policy, reference=None, **settings):
        """A new learner with this policy's weights, and a fresh optimizer."""
        self.start(policy.spec, **settings)
        self.call("load", self._checkpoint(policy), None if reference is None else self._checkpoint(reference))

    def train(self, dealt, lesson):
        """One update from each rank's micro-batches. Gives each rank's report."""
        return [update for [update] in self.each(_call, [("train", [batches], lesson) for batches in dealt])]

    def state(self, kind):
        """The master weights or one of Adam's moments."""
        return self.all(_gather, kind)[0]

    def gradient(self):
        """After Adam's first update, its first moment is a tenth of the gradient."""
        return {name: value / 0.1 for name, value in self.state("exp_avg").items()}

    def sent_weights(self):
        return self.all(_send_weights)

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._processes, self._pipes = [], []

    def _checkpoint(self, policy):
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        for kind, factor in (("weights", 1), ("exp_avg", 0), ("exp_avg_sq", 0)):
            tensors.write(((name, factor * value.float()) for name, value in policy.trainable().items()), folder / kind)
        (folder / "optimizer.json").write_text(json.dumps({"updates": 0}))
        return folder

    def _spawn(self):
        context = multiprocessing.get_context("spawn")
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        for index in range(self.size):
            ours, theirs = context.Pipe()
            arguments = (index, self.size, self._device, folder, theirs)
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()


class _Rank:
    learner = None


def _serve(index, size, device, folder, pipe):
    os.environ.update(DS_ACCELERATOR=device, RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE=str(size))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    settle(threads=1 if device == "cpu" else None)
    rendezvous, file = (folder / "meet").as_uri(), folder / f"reply-{index}"
    dist.init_process_group("gloo" if device == "cpu" else "nccl", rendezvous, world_size=size, rank=index)
    rank = _Rank()
    while True:
        function, arguments = pickle.loads(pipe.recv_bytes())
        try:
            reply = None, function(rank, *arguments)
        except Exception:
            reply = traceback.format_exc(), None
        file.write_bytes(pickle.dumps(reply))  # a real model's tensors would crawl through the pipe
        pipe.send(file)


def _start(rank, spec, settings):
    from paretrain.actors.learner import Learner  # DeepSpeed reads the environment as it is imported
    from paretrain.settings import LearnerSettings

    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    gc.freeze()  # DeepSpeed collects garbage often, and most of that time would go on walking the imports
    rank.learner = Learner(spec, LearnerSettings(**settings))


def _call(rank, method, *arguments):
    return getattr(rank.learner, method)(*arguments)


def _gather(rank, kind):
    return {name: value.to("cpu", torch.float32, copy=True) for name, value in rank.learner.zero.gather(kind)}


def _send_weights(rank):
    buckets = []
    rank.learner.send_weights(buckets.append)
    return buckets
