"""Runs independent tasks on Dask: local workers, or a cluster that the user names."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from .errors import InputError, is_out_of_memory
from .progress import progress_bar
from .resources import allowed_workers

if TYPE_CHECKING:
    from distributed import Client

LOOPBACK = "127.0.0.1"


@contextmanager
def _sparing_the_caller() -> Iterator[None]:
    """Left alone, each worker process runs the caller's script again, and Dask limits the caller to one thread."""
    script, environment = sys.modules["__main__"], dict(os.environ)
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def connect(workers: int, scheduler: str | None = None) -> Iterator["Client"]:
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if scheduler:
            try:
                client = Client(scheduler, timeout=10, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"--scheduler {scheduler}: no Dask scheduler answers there ({error}).") from None
        else:
            stack.enter_context(_sparing_the_caller())
            stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
            # Left alone, Dask's status pages listen on every interface, whatever `host` is.
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=workers > 1,
                protocol="tcp://",
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:0",
                worker_dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
            client = Client(stack.enter_context(cluster), set_as_default=False)
        yield stack.enter_context(client)


def _attempt[Task, Result](work: Callable[[Task], Result], task: Task) -> Result:
    try:
        return work(task)
    except Exception as error:
        if is_out_of_memory(error):  # Each library has its own exception for it, and some do not survive the trip.
            raise MemoryError from None
        raise


def run_tasks[Task, Result](
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    scans: Sequence[int],
    title: str,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yields results as they come, under a progress bar that counts each task's `scans`."""
    if not tasks:
        return
    from distributed import KilledWorker, as_completed

    with (
        connect(min(workers or allowed_workers(), len(tasks)), scheduler) as client,
        progress_bar(title, "scan", total=sum(scans)) as bar,
    ):
        futures = {client.submit(_attempt, work, task, pure=False): number for number, task in enumerate(tasks)}
        finished = as_completed(futures, loop=client.loop)
        try:
            for future in finished:
                number = futures.pop(future)
                try:
                    yield future.result()
                except (KilledWorker, MemoryError):
                    raise InputError(
                        f"The work on {tasks[number]} failed, most likely out of memory. "
                        "Finished work is kept: run again with fewer --workers or more memory."
                    ) from None
                bar.update(scans[number])
        finally:
            # Whatever still waits for a task when the client closes would complain of it at length.
            client.cancel(list(futures))
            for _ in finished:
                pass
