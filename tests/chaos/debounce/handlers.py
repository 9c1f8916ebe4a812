"""What a document's task does. It takes long enough for edits to come while it runs."""

import time

from tests.chaos.durable.handlers import app
from tests.chaos.durable.notes import noting
from tests.chaos.evidence import Act

DOCUMENT_QUEUE = "documents"
DOCUMENT_NOTES = "documents"


@app.task(queue=DOCUMENT_QUEUE)
def reindex(document, version):
    with noting(document, DOCUMENT_NOTES) as note:
        note(Act.GOT, f"version {version}", version)
        time.sleep(0.5)
