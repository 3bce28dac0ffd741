"""Threads for making fits. Their matrices are too small for BLAS to share out well, so whole products are."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

MAX_THREADS = 8
type Map = Callable[..., list[Any]]


@contextmanager
def one_thread() -> Iterator[Map]:
    """Hold BLAS to one thread, so that no result depends on how many it has. Gives a ``map`` that uses that many."""
    blas = _blas()
    threads = min([MAX_THREADS, *(library.num_threads for library in blas.lib_controllers)])
    with blas.limit(limits=1):
        yield partial(_spread, threads)


def _spread(threads: int, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """The caller works too, since a thread that sleeps is slow to wake."""
    calls = list(enumerate(zip(*columns, strict=True)))
    waiting, results = iter(calls), [None] * len(calls)

    def work() -> None:
        for index, arguments in waiting:
            results[index] = function(*arguments)

    helpers = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, len(calls)) - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # Its BLAS must be loaded for the limit to reach it.

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not outlive a fork."""
    return ThreadPoolExecutor(threads, "rekwire")
