"""The device, and the precision that suits it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from ..config import Precision
from ..errors import InputError
from ..progress import tell
from .cards import find_device


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Hardware(NamedTuple):
    device: torch.device
    bf16: bool
    exact: bool = False
    """The user asked for float32, so nothing is rounded to less: not by tensor cores, and not to store features."""

    @classmethod
    def find(cls, precision: Precision = "auto") -> "Hardware":
        device = find_device()
        if precision == "bf16" and device.type == "cuda" and not has_bf16(device):
            raise InputError(f"The {torch.cuda.get_device_name(device)} has no bf16. Set machine.precision=auto.")
        return cls(device, precision == "bf16" or (precision == "auto" and has_bf16(device)), precision == "fp32")

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Goes around backward passes too. Left alone, cuDNN rounds float32 to 10 bits."""
        convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        before = convolutions.fp32_precision
        if self.exact:
            convolutions.fp32_precision = "ieee"
        try:
            yield
        finally:
            convolutions.fp32_precision = before

    def announce(self, path: str = "plain") -> None:
        threads = torch.get_num_threads()
        device = (
            torch.cuda.get_device_name(self.device) if self.is_gpu else f"CPU, {threads} thread{'s' * (threads > 1)}"
        )
        tell(f"Device: {device}. Precision: {self.precision}. Path: {path}.")
