"""WebDataset shards."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import tensorcask as tc
from harness import Contest, assert_same, row


def fields(samples: Iterable[dict[str, Any]]) -> list[tuple[str, Any, int]]:
    return [(sample["__key__"], sample["npy"], sample["cls"]) for sample in samples]


@row("iterate and decode 20,000 samples (3 KB .npy and .cls) from a tar", need=40)
def iterate_tar(folder: Path) -> Contest:
    import webdataset

    path = str(folder / "shard.tar")
    arrays = np.random.default_rng(0).standard_normal((20_000, 768), np.float32)
    with webdataset.TarWriter(path) as writer:
        for number, array in enumerate(arrays):
            writer.write({"__key__": f"{number:06}", "npy": array, "cls": number % 1000})
    return Contest(
        ours=lambda: fields(tc.samples(path)),
        peers={"webdataset": lambda: fields(webdataset.WebDataset(path, shardshuffle=False).decode())},
        check=assert_same,
    )
