"""An app that keeps its tasks in the FileStore."""

from file_store import FileStore

from conqueue import Conqueue

app = Conqueue(STORE=FileStore)


@app.task
def add(a: int, b: int) -> int:
    return a + b
