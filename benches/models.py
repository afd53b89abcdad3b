"""Real weights, from Hugging Face."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - lets NumPy, and so safetensors, know bfloat16
import safetensors.numpy
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray

REPOSITORIES = {
    "gpt2": "openai-community/gpt2",
    "whisper-tiny": "openai/whisper-tiny",
    "resnet18": "timm/resnet18.a1_in1k",
    "SmolLM2-135M-Instruct": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "all-MiniLM-L6-v2": "sentence-transformers/all-MiniLM-L6-v2",
}
FILE = "model.safetensors"


def model_path(name: str) -> Path:
    """The safetensors file of a model, downloaded on first use."""
    cached = try_to_load_from_cache(REPOSITORIES[name], FILE)
    return Path(cached if isinstance(cached, str) else hf_hub_download(REPOSITORIES[name], FILE))


def model_arrays(name: str) -> dict[str, NDArray[Any]]:
    """The weights of a model, as the safetensors library reads them."""
    return dict(safetensors.numpy.load_file(model_path(name)))
