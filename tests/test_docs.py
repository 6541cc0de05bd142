"""Every Python block and every `pltree` command in the manual runs, a page's in order."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from pltree.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```text\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:uv run )?pltree (.*)", re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=name)
def test_the_examples_run_and_print_what_a_recipe_shows(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback points into the page
            exec(compile(lines_above + code, page, "exec"), namespace)
            continue
        for line in COMMAND.findall(code.replace("\\\n", " ")):
            result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
            assert result.exit_code == 0, f"pltree {line}\n{result.output}"
    if page.name.startswith("recipe"):
        printed = capsys.readouterr().out
        shown = [line for block in OUTPUT.findall(text) for line in block.splitlines() if line.strip() != "..."]
        assert [line for line in shown if line not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
