"""Makes a self-contained page of a template, its script and its data."""

import json
from importlib import resources

from .report import Record


def fill(package: str, template: str, data: Record, script: str | None = None) -> str:
    files = resources.files(package)
    text = files.joinpath(template).read_text(encoding="utf-8")
    if script:
        text = text.replace("PAGE_SCRIPT", files.joinpath(script).read_text(encoding="utf-8"))
    # The data goes in last, so no name is taken for a placeholder. Without a "<", none can end
    # the element that holds it.
    return text.replace("PAGE_DATA", json.dumps(data).replace("<", "\\u003c"))
