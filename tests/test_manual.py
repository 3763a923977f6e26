"""The examples, and every code block in the README and the docs, run as a user's would."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from typer.testing import CliRunner

from jmvn.cli.app import app

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def _use_default_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.enable_x64(False):
        yield


def run_shell_line(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "jmvn":
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, (line, result.output)
    else:
        # These run the suite itself, or a long script that has a test of its own.
        paths = [word for word in arguments if word.endswith(".py") or "/" in word]
        assert paths and all((ROOT / path).exists() for path in paths), line


@parametrize_paths(sorted(ROOT.glob("examples/*.py")))
def test_example_runs_and_meets_its_own_assertion(path):
    assert "\nassert " in path.read_text() or "    assert " in path.read_text()
    runpy.run_path(str(path), run_name="__main__")


@parametrize_paths([page for page in PAGES if CODE_BLOCK.search(page.read_text())])
def test_code_blocks_run(path):
    namespace = {}
    for language, code in CODE_BLOCK.findall(path.read_text()):
        if language == "python":
            exec(compile(code, path.name, "exec"), namespace)
        else:
            for line in code.splitlines():
                run_shell_line(line)


@parametrize_paths(PAGES)
def test_link_targets_exist(path):
    for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
        assert (path.parent / target).exists(), target


def test_the_developers_map_names_existing_files():
    paths = re.findall(r"`([\w/]+\.pyi?)`", (ROOT / "docs" / "developing.md").read_text())
    missing = [
        path for path in paths if not any((d / path).exists() for d in (ROOT, ROOT / "jmvn"))
    ]
    assert paths and not missing


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["gpu_check.py", "--cpu"], ["coordinate updates", "| log_prob"]),
        (["benchmark.py", "Gibbs,", "d=3,", "4 chains", "--scale", "0.01"], ["| Gaussian Gibbs"]),
    ],
    ids=["gpu_check", "benchmark"],
)
def test_script_passes_a_dry_run(arguments, expected):
    command = [sys.executable, ROOT / "scripts" / arguments[0], *arguments[1:]]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(text in result.stdout for text in expected)
