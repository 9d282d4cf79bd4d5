"""The cores and memory that this job may use."""

import ctypes
import os
import platform

from joblib import cpu_count

WORKER_BYTES = 1500 * 2**20


def allowed_cpus() -> int:
    """The cores of this job, not of the machine: affinity, cgroup quota and SLURM's grant all count."""
    cpus = int(cpu_count())
    return min(cpus, int(os.environ.get("SLURM_CPUS_PER_TASK", cpus)))


def allowed_workers() -> int:
    from distributed.system import memory_limit

    cpus = int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or allowed_cpus())
    per_node, per_cpu = (int(os.environ.get(f"SLURM_MEM_PER_{unit}") or 0) * 2**20 for unit in ("NODE", "CPU"))
    granted = per_node or per_cpu * cpus
    return max(1, min(allowed_cpus(), min(granted or 2**62, int(memory_limit())) // WORKER_BYTES))


def reuse_freed_memory() -> None:
    """Stops glibc from handing large arrays back to the kernel. Faulting them in again takes a sixth of the time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        top_pad = -2
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(top_pad, 2**26)  # The heaps of other threads heed only this.
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)
