"""Run jmvn from this checkout, in an environment that is set up on first use.

python run.py demo          predict from a real table
python run.py test [ARGS]   run all the tests, or those that pytest's ARGS select
python run.py test --quick  run about a third of them, from every package
python run.py lint          ruff, mypy and the import rules
python run.py jmvn ARGS     the command line
python run.py python ARGS   the environment's Python, such as for an example
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv-{}.{}".format(*sys.version_info)
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LINT_COMMANDS = ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]
PARALLEL_OPTIONS = ["-q", "-n", "auto", "--dist", "worksteal"]


def run_program(program: str, *arguments: str, directory: "Path | None" = None) -> None:
    if code := subprocess.call([str(PROGRAMS / program), *arguments], cwd=directory):
        sys.exit(code)


def install_project(extras: str) -> None:
    """Install the project, unless that was done since its requirements last changed."""
    marker = ENVIRONMENT / f"installed-{extras}"
    requirements = (ROOT / "pyproject.toml").read_bytes()
    if marker.exists() and marker.read_bytes() == requirements:
        return
    print(f"Setting up {ENVIRONMENT.name}; this takes a minute or two, once.", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True)
    command = [str(PROGRAMS / "python"), "-m", "pip", "install", "-q", "-e", f".[{extras}]"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True)
    if result.returncode:
        sys.stderr.buffer.write(result.stdout + result.stderr)
        sys.exit(result.returncode)
    marker.write_bytes(requirements)


def main() -> None:
    if sys.version_info < (3, 15):
        sys.exit("jmvn needs Python 3.15 or newer.")
    task, *arguments = sys.argv[1:] or [""]
    if task == "demo":
        install_project("plot")
        run_program("python", str(ROOT / "examples" / "predict_from_a_table.py"))
    elif task == "test":
        install_project("test")
        options = PARALLEL_OPTIONS if arguments in ([], ["--quick"]) else []
        run_program("python", "-m", "pytest", *options, *arguments, directory=ROOT)
    elif task == "lint":
        install_project("test,lint")
        for command in LINT_COMMANDS:
            run_program(*command.split(), directory=ROOT)
    elif task in ("jmvn", "python"):
        install_project("plot,xlsx" if task == "jmvn" else "benchmark")
        run_program(task, *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
