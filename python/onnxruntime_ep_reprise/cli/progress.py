"""Shows long work on standard error, if that is a terminal. Nothing stays once it is done."""

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

from .report import printable

T = TypeVar("T")

_QUIET_SECONDS = 1.0
_TICK_SECONDS = 0.25

# Its own lock is a semaphore, which Python reports as leaked after Ctrl-C.
tqdm.set_lock(threading.RLock())


def _bar(doing: str, **settings: Any) -> Any:
    return tqdm(desc=printable(doing), delay=_QUIET_SECONDS, leave=False, disable=None, **settings)


def over(items: Iterable[T], doing: str, unit: str, total: int | None = None) -> Iterator[T]:
    """Counts the items as they are taken."""
    with _bar(doing, iterable=items, unit=unit, total=total) as bar:
        yield from bar


@contextlib.contextmanager
def waiting(doing: str) -> Iterator[None]:
    """Counts the seconds of one call that tells nothing of its own progress."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()

    def tick() -> None:
        while not done.wait(_TICK_SECONDS):
            bar.update()

    with _bar(doing, bar_format="{desc}: {elapsed}") as bar:
        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
