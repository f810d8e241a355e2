"""Puts Reprise first among the providers of ONNX Runtime's Python sessions.

The class is changed in place, so names imported earlier and subclasses follow. Its constructor and
`set_providers` both end in the one method that is wrapped.
"""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from .._registration import get_ep_name, register
from . import children, forks, notices

Providers = dict[str, dict[str, str]]

_NO_ACCELERATORS = ("CPUExecutionProvider", "AzureExecutionProvider")
_OPT_OUT = "reprise.default"

_lock = threading.Lock()
_suspensions: list[None] = []


def enable() -> None:
    """For this process, and the Pythons that it starts from now on."""
    from onnxruntime.capi import onnxruntime_inference_collection

    install(onnxruntime_inference_collection)
    children.include(os.environ)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Meanwhile every session, in any thread or new child, gets the providers that it names."""
    included = children.exclude(os.environ)
    _suspensions.append(None)
    try:
        yield
    finally:
        _suspensions.pop()
        if included:
            children.include(os.environ)


def install(module: ModuleType) -> None:
    """Takes the module that defines InferenceSession. Loads no driver, and is safe to repeat."""
    with _lock:
        original = module.InferenceSession._create_inference_session
        if hasattr(original, "puts_reprise_first"):
            return

        @functools.wraps(original)
        def create(session: Any, providers: Any, provider_options: Any, *a: Any, **k: Any) -> None:
            settings = session._sess_options

            def open_on(providers: Any, provider_options: Any = None) -> None:
                session._sess_options = settings  # ORT replaces them with its session's copy.
                original(session, providers, provider_options, *a, **k)

            forks.forget(session)
            named = _named(module, providers, provider_options)
            if named is None or _is_exempt(session, providers):
                open_on(providers, provider_options)
            else:
                _open(session, named, open_on)

        def reopen(session: Any) -> None:
            notices.say(
                f"warning: {_model_name(session)} runs on the CPU in a forked process, which "
                "cannot use its parent's GPU. Start workers with spawn"
            )
            session._sess_options = session._sess_options_initial
            session._model_path = session._reprise_model_path
            original(session, [name for name in session._providers if name != get_ep_name()], None)

        create.puts_reprise_first = True  # type: ignore[attr-defined]
        module.InferenceSession._create_inference_session = create
        forks.install(module.InferenceSession, reopen)


def _named(module: ModuleType, providers: Any, provider_options: Any) -> Providers | None:
    """The providers in order, with their options. None leaves bad arguments to ORT's own error."""
    try:
        # Passed as the available ones, so that ORT does not warn of any.
        names = [each[0] if isinstance(each, tuple) else each for each in providers or ()]
        if isinstance(providers, str):
            return None
        normalised = module.check_and_normalize_provider_args(providers, provider_options, names)
    except (IndexError, TypeError, ValueError):
        return None
    return dict(zip(*normalised, strict=True))


def _is_exempt(session: Any, providers: Any) -> bool:
    # ORT passes this very list when it retries after a provider's failure.
    if _suspensions or providers is getattr(session, "_fallback_providers", ...):
        return True
    if session._sess_options is None:
        return False
    try:
        value = session._sess_options.get_session_config_entry(_OPT_OUT)
    except RuntimeError:
        return False
    if value not in ("0", "1"):
        notices.say(f"warning: the session entry {_OPT_OUT} is 0 or 1, so {value!r} is ignored")
    return bool(value == "0")


def _model_name(session: Any) -> str:
    return str(session._model_path or "a model given as bytes")


def _open(session: Any, named: Providers, open_on: Callable[..., None]) -> None:
    import onnxruntime as ort

    ours, settings = get_ep_name(), session._sess_options
    if ours in named:
        register()
    installed = ort.get_available_providers()
    accelerators = [name for name in named if name not in (ours, *_NO_ACCELERATORS)]
    if next(iter(named), None) == ours:
        open_on(list(named.items()))  # The program chose Reprise, and handles its errors.
        return
    if rivals := [name for name in accelerators if name in installed]:
        open_on(list(named.items()))
        notices.say(f"sessions that name {rivals[0]} are left as they are")
        return

    has_own_choice = settings is not None and settings.has_providers()
    if has_own_choice and not named:
        # SessionOptions do not tell which providers they hold, or what their policy selects.
        open_on(None)
        if not set(session._providers) <= set(_NO_ACCELERATORS):
            return

    if settings is not None and settings.optimized_model_filepath:
        problem = "optimized_model_filepath cannot save what Reprise compiles"
    else:
        first = {ours: named.get(ours, {})}
        first |= {name: named[name] for name in named if name in _NO_ACCELERATORS}
        try:
            register()
            with _overriding() if has_own_choice and not named else contextlib.nullcontext():
                open_on(list(first.items()))
        except Exception as error:  # ORT's errors share no other base.
            problem = f"Reprise cannot load it: {error}"
        else:
            if ours in session._providers:
                # A forked child may open it again from another working directory.
                path = session._model_path
                session._reprise_model_path = path and str(Path(path).absolute())
                forks.watch(session)
                notices.announce()
                if accelerators:
                    notices.say(f"Reprise stands in for {accelerators[0]}, which is not installed")
                return
            problem = "ONNX Runtime did not use Reprise"

    # Outside the handler, and before the warning: a broken model gets ORT's error, and only that.
    open_on([each for each in named.items() if each[0] != ours] or None)
    notices.say(f"warning: {_model_name(session)} is left to the CPU: {problem}")


@contextlib.contextmanager
def _overriding() -> Iterator[None]:
    """Hides ORT's warning that `providers` overrides SessionOptions: the program passed none."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Specified 'providers'/'provider_options'")
        yield
