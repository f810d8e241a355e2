"""Python runs this as it starts, because its folder is on PYTHONPATH.

It waits for ONNX Runtime to be imported, and loads nothing until then. Any Python that the program
starts may run it, so it keeps to old syntax, and cannot count on Reprise being installed there.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
_PACKAGE = "onnxruntime_ep_reprise"
_FOLDER = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)


def _install(module: "ModuleType") -> None:
    import importlib.util
    from pathlib import Path

    try:
        if sys.version_info < (3, 11):  # noqa: UP036
            raise ImportError("it needs Python 3.11 or later")
        if importlib.util.find_spec(_PACKAGE) is None:
            # Another environment. The folder above the package would bring all its neighbours.
            file = Path(_FOLDER).parents[1] / "__init__.py"
            spec: "Any" = importlib.util.spec_from_file_location(_PACKAGE, file)  # noqa: UP037
            sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[_PACKAGE])
        importlib.import_module(_PACKAGE + "._default.sessions").install(module)
    except (ImportError, AttributeError) as error:
        if sys.stderr is not None:
            print("reprise: warning:", sys.executable, "cannot use it:", error, file=sys.stderr)


class _Finder:
    """Finds nothing itself, and adds a step to the loader that the other finders give."""

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name != _SESSIONS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                break
        else:
            return None
        loader: "Any" = spec.loader  # noqa: UP037
        execute = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            execute(module)
            if module.__name__ == _SESSIONS:  # One loader may serve many modules.
                _install(module)

        loader.exec_module = exec_module
        return spec


if __name__ == "sitecustomize":
    if _SESSIONS in sys.modules:
        _install(sys.modules[_SESSIONS])
    else:
        sys.meta_path.insert(0, _Finder())
    # Hands over to the user's own. If there is none, `site` expects the ImportError.
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    del sys.modules[__name__]
    __import__("sitecustomize")
