"""Host work on all cores."""

import collections
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator


def in_threads[T, U](function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
  """`map` on all cores, which reads only a little ahead. Tokenisers and XLA release the GIL."""
  workers = min(os.cpu_count() or 1, 16) + 1
  with concurrent.futures.ThreadPoolExecutor(workers) as pool:
    running: collections.deque[concurrent.futures.Future[U]] = collections.deque()
    for item in items:
      running.append(pool.submit(function, item))
      if len(running) > workers:
        yield running.popleft().result()
    yield from (work.result() for work in running)
