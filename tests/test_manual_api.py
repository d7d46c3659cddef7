"""The API reference and the guide to extending stay true to the source."""

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
api = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/make_api.py")))


def test_the_reference_is_up_to_date():
    is_current = api.PAGE.read_text("utf-8") == api.page()
    assert is_current, "run `python docs/make_api.py`"


@pytest.mark.parametrize("package", api.PACKAGES)
def test_every_export_documents_its_arguments_and_its_result(package):
    assert {entry.name: entry.undocumented for entry in api.entries(package) if entry.undocumented} == {}


def test_a_gap_in_a_docstring_is_noticed():
    source = 'def f(a, *, b=1, **c) -> int:\n    """Add.\n\n    Args:\n        a: One.\n    """'
    assert api.Entry("f", ast.parse(source).body[0]).undocumented == ["b", "**c", "the result"]


def test_text_is_not_taken_for_markup():
    text = "<b> a|b *c* _d_ e_f [g](h) & `<i>|*`"
    assert api.line(text) == r"&lt;b&gt; a\|b \*c\* \_d\_ e_f [g]\(h) &amp; `<i>|*`"
    assert api.cell("a|b `c|d`") == r"a\|b `c\|d`"


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/my_*.py")), ids=lambda path: path.name)
def test_the_guide_shows_each_example_as_it_is(example):
    code = example.read_text("utf-8").split('"""', 2)[2].lstrip()
    assert f"```python\n{code}```" in (ROOT / "docs/extending.md").read_text("utf-8")
