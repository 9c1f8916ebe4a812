from json import JSONDecodeError

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from conqueue import Conqueue, Later, TaskInterrupted, current_task
from conqueue.contrib.otel import instrument
from conqueue.testing import drain, in_memory


def test_a_trace_runs_from_the_producer_through_each_attempt():
    app, provider, exporter = Conqueue(), TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for _ in range(2):
        instrument(app, provider)

    @app.task(queue="mail")
    def send():
        if (attempt := current_task().attempt) < 3:
            raise [Later(1), KeyError("to")][attempt - 1]

    with in_memory(app):
        with provider.get_tracer("site").start_as_current_span("request"):
            task = send.options(meta={"user": 7}, key="k").enqueue()
        drain(app)
        assert task.info().meta["user"] == 7

    sent, request, *attempts = exporter.get_finished_spans()
    assert (sent.name, sent.kind, sent.parent) == ("send mail", SpanKind.PRODUCER, request.context)
    assert {(s.name, s.kind, s.parent.span_id) for s in attempts} == {
        ("process mail", SpanKind.CONSUMER, sent.context.span_id)
    }
    assert [s.status.status_code is StatusCode.ERROR for s in attempts] == [False, True, False]
    assert attempts[1].attributes["error.type"] == "KeyError"
    for span in (sent, attempts[0]):
        assert (
            span.attributes["messaging.message.id"],
            span.attributes["messaging.destination.name"],
        ) == (task.id, "mail")


def test_an_error_type_has_its_module_and_a_deploy_is_no_error():
    app, provider, exporter = Conqueue(), TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(app, provider)

    @app.task
    def parse():
        if current_task().attempt < 3:
            raise [TaskInterrupted(), JSONDecodeError("no", "", 0)][current_task().attempt - 1]

    with in_memory(app):
        parse.enqueue()
        drain(app)

    kinds = [span.attributes.get("error.type") for span in exporter.get_finished_spans()[1:]]
    assert kinds == [None, "json.decoder.JSONDecodeError", None]


def test_a_child_exports_its_last_spans(project, client):
    client.add_task("jobs", 1, meta={"otel": "not a carrier"})
    worker = project.start_script("""
        import os
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from conqueue.contrib.otel import instrument
        app, provider = Conqueue(Configuration), TracerProvider()
        patient = BatchSpanProcessor(ConsoleSpanExporter(), schedule_delay_millis=10**6)
        provider.add_span_processor(patient)
        instrument(app, provider)
        worker = app.worker()
        worker.register_task("jobs", id)
        worker.listen_tasks(burst=True)
    """)
    assert (worker.wait(), worker.output.count('"process jobs"')) == (0, 1)


def test_a_wait_is_no_error_and_a_child_is_in_its_parents_trace():
    app, provider, exporter = Conqueue(), TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(app, provider)
    child = app.task(name="child", queue="children")(lambda: None)
    parent = app.task(name="parent")(
        lambda: current_task().join([current_task().spawn("c", child)])
    )
    with in_memory(app):
        parent.enqueue()
        drain(app)
    spans = exporter.get_finished_spans()
    names = ["send default", "send children", "process default", "process children"]
    assert [span.name for span in spans] == [*names, "process default"]
    assert {(s.context.trace_id, s.status.is_ok) for s in spans} == {
        (spans[0].context.trace_id, True)
    }
