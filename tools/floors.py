"""Prints what `LOWEST=1 tools/test` installs: runtime dependencies at their floors, and tools."""

import ast
from pathlib import Path

SETUP = Path(__file__).resolve().parents[1] / "setup.py"


def main():
    runtime = table("REQUIREMENTS") + [one for extra in table("EXTRAS").values() for one in extra]
    for requirement in runtime:
        print(requirement.replace(">=", "==", 1))  # a later one belongs to a marker
    print(*table("TEST_TOOLS"), sep="\n")


def table(name):
    """It reads setup.py as text, since a new environment may have no setuptools."""
    for statement in ast.parse(SETUP.read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name:
            return ast.literal_eval(statement.value)
    raise SystemExit(f"{SETUP} has no {name}; assign it a literal at the top level.")


if __name__ == "__main__":
    main()
