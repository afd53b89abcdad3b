"""Loading a column of embeddings from Parquet, as each library writes it, and saving one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorcask as tc
from harness import THREADS, Contest, assert_same, row
from models import model_arrays


def embedding_table() -> Any:
    import pyarrow as pa

    embedding = model_arrays("gpt2")["wte.weight"]
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(embedding.ravel(), embedding.shape[1])})


def with_pyarrow(path: Path) -> Any:
    import pyarrow.parquet as pq

    column = pq.read_table(path)["embedding"]
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)


def loading(folder: Path, write: Callable[[Any, Path], object]) -> Contest:
    import polars as pl

    write(embedding_table(), path := folder / "table.parquet")
    return Contest(
        ours=lambda: tc.load(path, threads=THREADS)["embedding"],
        peers={"pyarrow": lambda: with_pyarrow(path), "polars": lambda: pl.read_parquet(path)["embedding"].to_numpy()},
    )


@row("load gpt2's embedding from a Parquet column, as pyarrow writes it", need=2)
def load_parquet(folder: Path) -> Contest:
    import pyarrow.parquet as pq

    return loading(folder, pq.write_table)


@row("the same without compression or a dictionary", need=2)
def load_parquet_plain(folder: Path) -> Contest:
    import pyarrow.parquet as pq

    return loading(folder, lambda table, path: pq.write_table(table, path, compression="none", use_dictionary=False))


@row("the same as Polars writes it, with zstd", need=2)
def load_parquet_zstd(folder: Path) -> Contest:
    import polars as pl

    return loading(folder, lambda table, path: pl.DataFrame(table).write_parquet(path))


@row("save that embedding as Parquet, without compression", need=1)
def save_parquet(folder: Path) -> Contest:
    import polars as pl
    import pyarrow.parquet as pq

    table, arrays = embedding_table(), {"embedding": model_arrays("gpt2")["wte.weight"]}
    frame = pl.DataFrame(table)
    return Contest(
        ours=lambda out: tc.save(out, arrays, threads=THREADS),
        peers={
            "pyarrow": lambda out: pq.write_table(table, out, compression="none", use_dictionary=False),
            "polars": lambda out: frame.write_parquet(out, compression="uncompressed"),
        },
        writes=".parquet",
        check=lambda ours, theirs: assert_same(with_pyarrow(ours), with_pyarrow(theirs)),
    )
