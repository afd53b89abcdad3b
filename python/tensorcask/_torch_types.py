"""The types of torch that a tree does not show: `Parameter`, quantized tensors, dtypes, devices and sizes."""

from typing import Any

import numpy as np
import torch

Description = dict[str, Any]


def describe_constant(obj: object) -> tuple[object, Description] | None:
    if isinstance(obj, torch.Size):
        return list(obj), {"type": "torch.Size"}
    if isinstance(obj, torch.dtype | torch.qscheme):
        return str(obj), {"type": "constant"}
    if isinstance(obj, torch.device | torch.layout):
        return str(obj), {"type": f"torch.{type(obj).__name__}"}
    return None


def describe_tensor(tensor: torch.Tensor) -> Description | None:
    """What sets `tensor` apart from a plain one, if anything does."""
    details: Description = {}
    if tensor.requires_grad:
        details["requires_grad"] = True
    if tensor.is_quantized:
        details["quantization"] = _quantization(tensor)
    if tensor.layout == torch.sparse_coo and tensor.is_coalesced():
        details["is_coalesced"] = True
    if isinstance(tensor, torch.nn.Parameter):
        return {"type": "torch.nn.Parameter", **details}
    return {"type": "torch.Tensor", **details} if details or vars(tensor) else None


def _quantization(tensor: torch.Tensor) -> Description:
    scheme: Description = {"dtype": str(tensor.dtype).removeprefix("torch.")}
    scheme["float_zero_points"] = tensor.qscheme() == torch.per_channel_affine_float_qparams
    if tensor.qscheme() == torch.per_tensor_affine:
        scales, zero_points = [tensor.q_scale()], [tensor.q_zero_point()]
    else:
        scales, zero_points = tensor.q_per_channel_scales().tolist(), tensor.q_per_channel_zero_points().tolist()
        scheme["axis"] = tensor.q_per_channel_axis()
    scheme["scales"] = np.array(scales, "<f8").tobytes()
    scheme["zero_points"] = np.array(zero_points, "<f8").tobytes()
    return scheme


def _quantized(floats: torch.Tensor, scheme: Description) -> torch.Tensor:
    dtype = _constant(f"torch.{scheme['dtype']}", torch.dtype)
    scales, zero_points = (np.frombuffer(scheme[key], "<f8").tolist() for key in ("scales", "zero_points"))
    if "axis" not in scheme:
        return torch.quantize_per_tensor(floats, scales[0], int(zero_points[0]), dtype)
    kinds = (torch.float32, torch.float32) if scheme["float_zero_points"] else (torch.float64, torch.int64)
    scales = torch.tensor(scales, dtype=kinds[0], device=floats.device)
    zero_points = torch.tensor(zero_points, dtype=kinds[1], device=floats.device)
    return torch.quantize_per_channel(floats, scales, zero_points, scheme["axis"], dtype)


def _constant(text: str, kinds: Any) -> Any:
    # Not `getattr`, by which torch imports some of its modules.
    constant = vars(torch).get(text.removeprefix("torch."))
    if not isinstance(constant, kinds):
        raise ValueError(text)
    return constant


def rebuild(value: Any, description: Description) -> Any:
    """The object of torch that `value` stands for. Raises if it stands for none."""
    match description["type"], value:
        case "torch.Size", list():
            return torch.Size(value)
        case "torch.device", str():
            return torch.device(value)
        case "torch.layout" | "constant", str():
            return _constant(value, torch.dtype | torch.qscheme | torch.layout)
        case "torch.Tensor" | "torch.nn.Parameter", torch.Tensor():
            return _rebuild_tensor(value, description)
    return value


def _rebuild_tensor(tensor: torch.Tensor, description: Description) -> torch.Tensor:
    # An object of its own, since a plain tensor may be tied to this one.
    tensor = tensor.detach()
    if "quantization" in description:
        tensor = _quantized(tensor, description["quantization"])
    if description.get("is_coalesced") and tensor.layout == torch.sparse_coo:
        tensor = tensor.coalesce()
    requires_grad = bool(description.get("requires_grad")) and (tensor.is_floating_point() or tensor.is_complex())
    if description["type"] == "torch.nn.Parameter":
        tensor = torch.nn.Parameter(tensor, requires_grad)
    elif requires_grad:
        tensor.requires_grad_()
    vars(tensor).update(description.get("attributes", {}))
    return tensor
