"""Finds the GPU. A card that PyTorch cannot use is an error, since the CPU would take weeks in its place."""

import os
import shlex
import subprocess
import sys
import warnings
from functools import cache

import torch

from ..errors import InputError, first_line

OLDER_CUDA_WHEELS = "https://download.pytorch.org/whl/cu126"


def _listed_cards() -> list[str]:
    """As the driver describes them, whatever PyTorch was built for."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.replace(", ", " with driver ") for line in listing.splitlines() if line.strip()]


def _unusable(card: str, cause: str) -> InputError:
    install = [sys.executable, "-m", "pip", "install", "--force-reinstall", "torch"]
    if torch.version.cuda is None:
        cure = f"Install one with `{shlex.join(install)}`."
    elif torch.version.cuda.startswith("12."):
        cure = "Update the NVIDIA driver, or install a build of PyTorch that supports this card."
    else:
        cure = (
            f"This build, for CUDA {torch.version.cuda}, needs driver 580 and a card newer than the V100. Install the "
            f"build for older ones with `{shlex.join([*install, '--index-url', OLDER_CUDA_WHEELS])}`."
        )
    return InputError(
        f"PyTorch {torch.__version__} cannot use {card}: {cause.rstrip('.')}.\n{cure}\n"
        'To run on the CPU instead, set CUDA_VISIBLE_DEVICES="".'
    )


def _try_a_kernel(device: torch.device) -> None:
    """A card that the build has no code for counts as available, and fails only here."""
    try:
        torch.ones(2, device=device).sum().item()
    except RuntimeError as error:
        if "out of memory" in str(error) or "busy" in str(error):
            raise InputError(
                f"GPU {device.index} is taken ({first_line(error)}). Choose another with CUDA_VISIBLE_DEVICES."
            ) from None
        raise _unusable(f"the {torch.cuda.get_device_name(device)}", first_line(error)) from None


@cache
def find_device() -> torch.device:
    """This process's GPU; or the CPU, if there is none or the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # The last is SLURM's, for a CPU job.
        return torch.device("cpu")
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
            _try_a_kernel(device)
            return device
    complaints = [first_line(warning.message) for warning in caught if "CUDA initialization" in str(warning.message)]
    cards = _listed_cards()
    if not (cards or complaints or torch.cuda.device_count()):
        return torch.device("cpu")
    cause = "it is a build without CUDA" if torch.version.cuda is None else "CUDA does not start"
    raise _unusable(
        f"the {cards[0]}" if cards else "this machine's NVIDIA card", complaints[0] if complaints else cause
    )
