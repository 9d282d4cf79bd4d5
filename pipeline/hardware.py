"""The device, and the precision that suits it."""

import torch


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def autocast(device: torch.device, bf16: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)


def compile_in_place(module: torch.nn.Module, replay: bool) -> None:
    """With `replay`, a GPU runs each input size as a CUDA graph, whose outputs last only until the next call."""
    # Unless told to keep channels last, Inductor fixes the picture size in each convolution's backward pass.
    module.compile(dynamic=False, options={"triton.cudagraphs": replay, "force_layout_optimization": True})
