"""Named tensors in buckets of bounded size, for the network and for the disk."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

BUCKET_BYTES = 2**29


def buckets(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    """Copies in host memory. A bucket closes with the tensor that fills it."""
    bucket: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        bucket[name] = tensor.detach().to("cpu", copy=True).contiguous()
        size += tensor.nbytes
        if size >= BUCKET_BYTES:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


def write(tensors: Iterable[tuple[str, Tensor]], folder: Path) -> None:
    folder.mkdir(parents=True)
    for index, bucket in enumerate(buckets(tensors)):
        save_file(bucket, folder / f"{index:05}.safetensors")


def read(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
    """Exactly these tensors, in the order of the files."""
    missing = set(names)
    for file in sorted(folder.iterdir()):
        for name, tensor in sorted(load_file(file).items()):
            missing.remove(name)
            yield name, tensor
    if missing:
        raise FileNotFoundError(f"{folder} lacks {min(missing)}")
