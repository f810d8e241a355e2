"""The documented operators are those of the library."""

from tools import operator_docs


def test_the_page_is_current():
    written = operator_docs.PAGE.read_text(encoding="utf-8")
    assert written == operator_docs.current_page(), "run `python -m tools.operator_docs`"
