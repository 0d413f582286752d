"""Every docstring example, and every Python block of the README and docs/, runs as it is printed."""

import doctest
import importlib
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.glob("fckan_kernels/**/*.py"))
    if re.search(">>> |Example:", file.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_the_blocks_of_a_page_run_in_order(page, monkeypatch):
    text, script = (ROOT / page).read_text("utf-8"), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)  # so that its classes can be pickled
    for block in BLOCK.finditer(text):
        # With the lines before it left blank, a traceback shows the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, ROOT / page, "exec"), vars(script))


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples_give_what_they_show(module):
    runner, report = doctest.DocTestRunner(verbose=False), []
    for test in doctest.DocTestFinder().find(importlib.import_module(module)):
        if test.examples:
            runner.run(test, out=report.append)
        elif "Example:\n" in test.docstring:  # plain code, such as a class to copy
            exec(textwrap.dedent(test.docstring.split("Example:\n")[1]), test.globs)
    assert not report, "".join(report)
