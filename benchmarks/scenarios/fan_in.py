"""One task that waits for very many, and very many that fall due together."""

import json
import time
from datetime import UTC, datetime, timedelta

from scenarios import make_app, slowest_command, worker

app = make_app()
app.worker().register_task("q", id)
client = app.client()


def fan_in_seconds(count):
    client.queue("q").pause()
    parents = client.add_tasks("q", range(count))
    start = time.perf_counter()
    dependent = client.add_task("q", depends_on=parents)
    client.queue("q").resume()
    dependent.result(timeout=300)
    return time.perf_counter() - start


if __name__ == "__main__":
    figures = {}
    with worker("scenarios.fan_in"):
        fan_in_seconds(100)
        with slowest_command(figures, "fan_in_slowest_command_ms"):
            figures["fan_in_10k_s"] = fan_in_seconds(10_000)
            figures["fan_in_100k_s"] = fan_in_seconds(100_000)
        with slowest_command(figures, "due_together_slowest_command_ms"):
            at = datetime.now(UTC) + timedelta(seconds=6)
            client.add_tasks("q", range(100_000), at=at)[-1].result(timeout=300)
    print(json.dumps(figures))
