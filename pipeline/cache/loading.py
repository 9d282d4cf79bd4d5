"""Loads items in background processes, ahead of the device that uses them.

PyTorch's DataLoader hangs if /dev/shm is small or TMPDIR is long, and its workers die of SIGTERM. These workers write
to a pair of sockets, which has no name and no shared memory, and they end only when this process ends them.
"""

import atexit
import gc
import multiprocessing
import os
import pickle
import signal
import socket
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..core.compute.transfer import map_tensors, tensors_in
from ..core.config import MachineSettings
from ..core.errors import InputError
from ..core.resources import allowed_cpus, reuse_freed_memory

MAX_AUTO_WORKERS = 12
COPIES_PER_WORKER = 3
"""Items' worth of memory: the parts of the next one, the next one itself, and the one that has been handed over."""


class WorkerPlan(NamedTuple):
    workers: int = 0
    memory_bytes: float = 0


def plan_workers(machine: MachineSettings, device: torch.device, item_bytes: int, memory_bytes: float) -> WorkerPlan:
    """By default none on a CPU, whose cores the model needs; on a GPU, that GPU's share of the cores.

    No more start than `memory_bytes` can hold, but one always may.
    """
    if machine.loader_workers != "auto":
        wanted = machine.loader_workers
    else:
        cores = allowed_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if device.type == "cuda" else 0
        wanted = max(0, min(MAX_AUTO_WORKERS, cores - 1))
    worker_bytes = COPIES_PER_WORKER * item_bytes
    workers = min(wanted, max(1, int(memory_bytes // worker_bytes)))
    return WorkerPlan(workers, workers * worker_bytes)


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.contiguous().numpy().reshape(-1).view(np.uint8).data


def _send(connection: socket.socket, item: object) -> None:
    """The item without its tensors' values, and then those."""
    outline = pickle.dumps(map_tensors(lambda tensor: tensor.to("meta"), item))
    connection.sendall(len(outline).to_bytes(8) + outline)
    for tensor in tensors_in(item):
        connection.sendall(_bytes_of(tensor))


def _load_or_fault(items: Dataset[Any], index: int) -> object:
    try:
        return items[index]
    except (InputError, OSError, MemoryError) as error:
        return error
    except Exception:
        return RuntimeError(f"In a loader worker:\n{traceback.format_exc()}")


def _serve(items: Dataset[Any], order: Sequence[int], connection: socket.socket, far_end: socket.socket) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    far_end.close()  # Sending then fails if the parent is killed, and that ends the worker.
    gc.freeze()  # Collecting one of the parent's CUDA tensors would abort this process.
    torch.set_num_threads(1)
    reuse_freed_memory()
    with suppress(ConnectionError):
        for index in order:
            _send(connection, _load_or_fault(items, index))


class _Worker:
    def __init__(self, items: Dataset[Any], order: Sequence[int], pinned: bool) -> None:
        self.pinned = pinned
        self.connection, theirs = socket.socketpair()
        with theirs:
            for end in self.connection, theirs:
                end.setblocking(True)
            # A forked worker starts at once, and does not run the user's script again.
            context = multiprocessing.get_context("fork")
            self.process = context.Process(target=_serve, args=(items, order, theirs, self.connection))
            self.process.start()

    def _fill(self, buffer: memoryview) -> None:
        while buffer:
            count = self.connection.recv_into(buffer, flags=socket.MSG_WAITALL)
            if not count:
                raise EOFError
            buffer = buffer[count:]

    def _receive_bytes(self, count: int) -> bytearray:
        received = bytearray(count)
        self._fill(memoryview(received))
        return received

    def _receive_tensor(self, outline: Tensor) -> Tensor:
        tensor = torch.empty(outline.shape, dtype=outline.dtype, pin_memory=self.pinned)
        self._fill(_bytes_of(tensor))
        return tensor

    def receive(self) -> Any:
        length = int.from_bytes(self._receive_bytes(8))
        return map_tensors(self._receive_tensor, pickle.loads(self._receive_bytes(length)))

    def death_error(self) -> InputError:
        self.process.join()
        status = self.process.exitcode or 0
        fate = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return InputError(
            f"A loader worker {fate}, most likely for lack of memory. "
            "Give the job more, or lower machine.loader_workers or machine.memory_gb."
        )


def raise_error(error: InputError) -> None:
    raise error


class Loader[Item]:
    """Yields the items of `order`, inside a `with` block.

    If a worker dies, `on_death` gets the error. Should it return, this process loads that worker's items itself.
    """

    def __init__(
        self,
        items: Dataset[Item],
        order: Sequence[int],
        workers: int,
        device: torch.device,
        on_death: Callable[[InputError], None] = raise_error,
    ) -> None:
        self.items = items
        self.order = order
        self.device = device
        self.on_death = on_death
        self.count = min(workers, len(order))
        self.workers: list[_Worker] = []

    def __enter__(self) -> Self:
        atexit.register(self._end_workers)  # In case a generator never leaves the block.
        threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # Not in the worker, where it would wait for threads that the fork left behind.
        for number in range(self.count):
            self.workers.append(_Worker(self.items, self.order[number :: self.count], self.device.type == "cuda"))
        cv2.setNumThreads(threads)
        choose_gpu = partial(torch.cuda.set_device, self.device) if self.device.type == "cuda" else None
        self.receivers = ThreadPoolExecutor(max(1, self.count), initializer=choose_gpu)
        return self

    def _end_workers(self) -> None:
        for worker in self.workers:
            worker.process.kill()
            worker.process.join()

    def __exit__(self, *_: object) -> None:
        self._end_workers()
        atexit.unregister(self._end_workers)
        self.receivers.shutdown()
        for worker in self.workers:
            worker.connection.close()

    def __iter__(self) -> Iterator[Item]:
        if not self.workers:
            yield from map(self.items.__getitem__, self.order)
            return
        arriving: deque[Future[Any]] = deque(self.receivers.submit(worker.receive) for worker in self.workers)
        for position, index in enumerate(self.order):
            worker = self.workers[position % self.count]
            try:
                item = arriving.popleft().result()
            except EOFError:
                self.on_death(worker.death_error())
                item = self.items[index]
            if isinstance(item, Exception):
                raise item
            if position + self.count < len(self.order):
                arriving.append(self.receivers.submit(worker.receive))
            yield item
