"""Quantizing to GGUF, and dequantizing it."""

from pathlib import Path
from typing import Any

import numpy as np

import tensorcask as tc
from harness import ROWS, THREADS, Contest, Row, assert_same, row
from models import model_arrays, model_path

QUANTIZED = ["q8_0", "q5_1", "q5_0", "q4_1", "q4_0"]
CODEBOOK_TYPES = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
OTHER_TYPES = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "tq1_0", "tq2_0", "mxfp4", "nvfp4"]


def write_gguf(path: Path, tensors: dict[str, tuple[Any, Any]]) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "toy")
    for name, (blocks, kind) in tensors.items():
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def dequantizing(path: Path) -> Contest:
    import gguf

    return Contest(
        ours=lambda: tc.load(path, dtype=np.float32, threads=THREADS),
        peers={"gguf": lambda: {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}},
    )


@row("dequantize a GGUF file to float32: whisper-tiny as q8_0 and q4_0", need=5)
def dequantize_gguf(folder: Path) -> Contest:
    import gguf

    # The package cannot make the K types, so these are the two common types that it can.
    kinds = [gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0]
    matrices = {name: array for name, array in model_arrays("whisper-tiny").items() if array.ndim == 2}
    kind_of = {name: kinds["embed" in name] for name in matrices}
    write_gguf(folder / "m.gguf", {name: (gguf.quantize(matrices[name], kind), kind) for name, kind in kind_of.items()})
    return dequantizing(folder / "m.gguf")


def random_blocks(folder: Path, names: list[str]) -> Contest:
    """A matrix of 2048 x 2048 of each type. Bytes under 112 make finite scales wherever those lie."""
    import gguf

    tensors, random = {}, np.random.default_rng(0)
    for name in names:
        kind = gguf.GGMLQuantizationType[name.upper()]
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        tensors[name] = random.integers(0, 112, (2048, 2048 // elements * size), np.uint8), kind
    write_gguf(folder / "m.gguf", tensors)
    return dequantizing(folder / "m.gguf")


@row("dequantize 4 million values each of the seven types from iq1_s to iq3_s", need=5)
def dequantize_iq(folder: Path) -> Contest:
    return random_blocks(folder, CODEBOOK_TYPES)


@row("dequantize 4 million values each of the K, iq4, ternary and float4 types", need=5)
def dequantize_k(folder: Path) -> Contest:
    return random_blocks(folder, OTHER_TYPES)


def quantizing(name: str) -> Row:
    def setup(folder: Path) -> Contest:
        import gguf

        source, embedding = model_path("gpt2"), model_arrays("gpt2")["wte.weight"]
        kind = gguf.GGMLQuantizationType[name.upper()]
        results: dict[str, Any] = {}

        def ours(out: Path) -> None:
            tc.convert(source, out, name, only="wte.weight", metadata={"general.architecture": "toy"}, threads=THREADS)

        return Contest(
            ours=ours,
            peers={"gguf": lambda out: results.update(blocks=gguf.quantize(embedding, kind))},
            writes=".gguf",
            check=lambda path, _: assert_same(gguf.GGUFReader(path).tensors[0].data, results["blocks"]),
        )

    title = f"quantize gpt2's embedding to {name}; ours from file to file, the peer's in memory"
    return Row(f"quantize-{name}", title, 5, setup)


ROWS.extend(map(quantizing, QUANTIZED))
