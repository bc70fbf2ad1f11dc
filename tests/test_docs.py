"""The manual's examples run, and its generated page is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["README.md", "docs/models.md", "docs/directml.md", "docs/architecture.md"])
def test_examples_run(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_the_list_of_operators_is_current():
    script = runpy.run_path(ROOT / "docs" / "list_operators.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
