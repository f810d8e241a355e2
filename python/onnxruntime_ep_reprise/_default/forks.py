"""Moves to the CPU, on first use, the sessions that a forked child inherits.

No driver survives `fork`, and the program was written for a provider that does.
"""

import os
import weakref
from collections.abc import Callable
from typing import Any

# By id, because a subclass need not be hashable.
_watched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# Freeing one would wait for threads that the child does not have.
_inherited: list[object] = []


def watch(session: Any) -> None:
    _watched[id(session)] = session


def forget(session: Any) -> None:
    _watched.pop(id(session), None)


def _set_aside() -> None:
    _inherited.extend(vars(session).pop("_sess", None) for session in _watched.values())
    _watched.clear()


class _Reopened:
    """Stands behind a session's own `_sess`, and so is read only once that was set aside."""

    def __init__(self, reopen: Callable[[Any], None]) -> None:
        self._reopen = reopen

    def __get__(self, session: Any, owner: type | None = None) -> Any:
        if session is None:
            return self
        if "_sess_options_initial" not in vars(session):  # It was never initialised.
            raise AttributeError("_sess")
        self._reopen(session)
        return vars(session)["_sess"]


def install(session_class: Any, reopen: Callable[[Any], None]) -> None:
    if hasattr(os, "register_at_fork"):
        session_class._sess = _Reopened(reopen)
        os.register_at_fork(after_in_child=_set_aside)
