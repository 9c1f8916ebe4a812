"""The demo's worker: parses one Python file for each task."""

import ast
import os
import warnings
from collections import Counter
from pathlib import Path
from urllib.parse import unquote_to_bytes

from conqueue import BaseConfig, Conqueue

QUEUE = "parse"


class Configuration(BaseConfig):
    # A file that does not parse now never will. A task whose process dies still runs again.
    RETRY_BEHAVIOUR = (False, 0)


def parse_file(quoted_path):
    path = Path(os.fsdecode(unquote_to_bytes(quoted_path)))
    source = path.read_bytes()
    nodes = Counter(map(type, ast.walk(ast.parse(source, path.name))))
    return {
        "lines": len(source.splitlines()),
        "classes": nodes[ast.ClassDef],
        "functions": nodes[ast.FunctionDef] + nodes[ast.AsyncFunctionDef],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # They would be about the files that are parsed.
    worker = Conqueue(Configuration).worker()
    worker.register_task(QUEUE, parse_file)
    worker.listen_tasks()
