"""Loading the weights of an ONNX model."""

from pathlib import Path

from huggingface_hub import hf_hub_download

import tensorcask as tc
from floors import read_floor
from harness import THREADS, Contest, assert_same, row


@row("load the weights of an ONNX model: all-MiniLM-L6-v2", need=5)
def load_onnx(folder: Path) -> Contest:
    import onnx

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return Contest(
        ours=lambda: tc.load(path, threads=THREADS),
        peers={"onnx": lambda: {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}},
        floor=lambda: read_floor(path),
        # Ours also loads the constants.
        check=lambda ours, theirs: assert_same({name: ours[name] for name in theirs}, theirs),
    )
