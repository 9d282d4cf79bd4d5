"""The time that compiling adds to the `paper` step on one core: from nothing, and again as when a run resumes."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from inputs import RANDOM_WEIGHTS, one_block, seconds


def main(folder: Path) -> None:
    cache = one_block(folder / "cache", ["prepare.frames.short_side=128", "prepare.points.anchors=64"])
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), "OMP_NUM_THREADS": "1"}

    def first_step(name: str, compile: str) -> float:
        settings = RANDOM_WEIGHTS, "model.text=none", "train.augment.short_sides=[128]", f"machine.compile={compile}"
        options = ["--cache", cache, "--run", folder / name, "--max-steps=1", *(f"--set={s}" for s in settings)]
        return seconds(partial(subprocess.run, [sys.executable, "-m", "tritemp", "train", *options], check=True))

    plain, cold, warm = first_step("plain", "false"), first_step("cold", "true"), first_step("warm", "true")
    print(f"Compiling and its check add {cold - plain:.0f} s at first, and {warm - plain:.0f} s after that.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
