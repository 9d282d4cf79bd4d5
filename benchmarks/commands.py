"""The command table of docs/speed.md: every command from a shell, on a small and a ten times larger input."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

TRITEMP = Path(sys.executable).with_name("tritemp")
SIZES = (40, 400)
"""Scans in each of three takes."""
COMMANDS = {
    "--help": "--help",
    "simulate": "simulate data --scans {scans} --take 1 --take 2 --take 4 --seed 11",
    "check --data": "check --data data --config demo-paper",
    "prepare": "prepare --data data --config demo-paper --set name=demo",
    "prepare, nothing to do": "prepare",
    "embed-text": f"embed-text --model {SMOL}",
    "cache-features": "cache-features",
    "check --cache": "check --cache cache",
    "train, 100 steps": "train --max-steps 100",
    "predict --split, first call": "predict --split test",
    "predict --data": "predict --data only-test",
    "report --run": "report",
    "report --predictions": "report --predictions runs/demo/predictions/test/predictions.json --labels data/labels",
    "compare": "compare runs/demo runs/demo/predictions/test/predictions.json",
    "show": "show --scene 2_000020",
    "show --take": "show --run runs/demo --take 2",
    "summary": "summary",
    "export": "export --out model",
}


def measure(words: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak MiB of the largest process, which is never less than that of this one."""
    start = time.perf_counter()
    process = subprocess.Popen([TRITEMP, *words], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tritemp {' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def column(scans: int) -> list[str]:
    with TemporaryDirectory() as temporary:
        folder, take = Path(temporary), "export_holistic_take2_processed"
        (folder / "only-test").mkdir()
        (folder / "only-test" / take).symlink_to(folder / "data" / take)
        results = [measure(command.format(scans=scans).split(), folder) for command in COMMANDS.values()]
        return [f"{seconds:.2f} s, {memory:,.0f} MiB" for seconds, memory in results]


if __name__ == "__main__":
    columns = [column(scans) for scans in SIZES]
    print("| Command |", " | ".join(f"{3 * scans:,} scans" for scans in SIZES), "|\n|---|---|---|")
    for name, *cells in zip(COMMANDS, *columns):
        print(f"| `{name}` |", " | ".join(cells), "|")
