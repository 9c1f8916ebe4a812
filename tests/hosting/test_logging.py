"""Logging behaves as it does in a single process."""

import json
import re

import pytest

from tests.hosting.conftest import MODES

STRUCTLOG = """
    import structlog
    from structlog.stdlib import LoggerFactory, ProcessorFormatter

    shared = [structlog.contextvars.merge_contextvars]
    structlog.configure(
        processors=[*shared, ProcessorFormatter.wrap_for_formatter], logger_factory=LoggerFactory()
    )
    handler = logging.FileHandler("out")
    last = [
        ProcessorFormatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    handler.setFormatter(ProcessorFormatter(foreign_pre_chain=shared, processors=last))
    logging.root.addHandler(handler)

    def pay(order):
        structlog.contextvars.bind_contextvars(order=order)
        structlog.get_logger().warning("paying", total=3)
        raise ValueError("declined")

    async def pay_later(order):
        pay(order)

    app.task(pay), app.task(pay_later)
"""
SAY = """
    @app.task
    def say(words, times=1):
        for number in range(times):
            logging.getLogger("shop").warning("%s %d", words, number)
"""


@pytest.mark.parametrize("mode", MODES)
def test_structlog_and_our_own_lines_have_the_tasks_context(shop, mode):
    shop.add("pay", 7), shop.add("pay_later", 8)
    shop.run(STRUCTLOG, mode=mode)
    lines = [json.loads(line) for line in shop.lines("out")]
    assert len(lines) == 4
    for order in (7, 8):
        paying, failure = (line for line in lines if line["order"] == order)
        assert paying == {"event": "paying", "total": 3, "order": order}
        assert failure["exception"].endswith("ValueError: declined")


@pytest.mark.parametrize("mode", ["pool", "fresh", "no pool"])
def test_filters_formatters_and_handlers_get_the_real_record_once(shop, ledger, mode):
    source = """
        class Tracker(logging.Handler):
            def emit(self, record):
                note("tracked", type(record.exc_info[1]).__name__, task=current_task().id)

        class Shouting(logging.FileHandler):
            def emit(self, record):
                record.msg += "!"
                super().emit(record)

        def add_task_id(record):
            record.task_id = current_task().id
            return True

        to_file = Shouting("out")
        to_file.addFilter(add_task_id)
        to_file.setFormatter(logging.Formatter("%(task_id)s %(message)s"))
        logging.getLogger("shop").handlers = [Tracker(), to_file]

        @app.task
        def pay():
            logging.getLogger("shop").error("100%% %s", "declined", exc_info=KeyError())
    """
    task = shop.add("pay")
    shop.run(source, mode=mode)
    assert [(one.name, one.task) for one in ledger.entries("tracked")] == [("KeyError", task.id)]
    assert shop.lines("out") == [f"{task.id} 100% declined!", "KeyError"]


def test_opentelemetrys_records_have_their_trace_and_outlive_their_child(shop, ledger):
    source = """
        from opentelemetry.sdk import _logs, trace
        from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

        class Exporter:
            def export(self, batch):
                for one in batch:
                    note("exported", one.log_record.body, trace=str(one.log_record.trace_id))
            def shutdown(self): ...

        provider = _logs.LoggerProvider()
        provider.add_log_record_processor(BatchLogRecordProcessor(Exporter()))
        if not (LoggingHandler := getattr(_logs, "LoggingHandler", None)):
            from opentelemetry.instrumentation.logging.handler import LoggingHandler
        logging.getLogger("shop").addHandler(LoggingHandler(logger_provider=provider))

        @app.task
        def pay():
            with trace.TracerProvider().get_tracer("shop").start_as_current_span("pay") as span:
                logging.getLogger("shop").warning("paid")
                return str(span.get_span_context().trace_id)
    """
    task = shop.add("pay")
    shop.run(source)
    exported = [(one.name, one.trace) for one in ledger.entries("exported")]
    assert exported == [("paid", task.result(timeout=0))]


@pytest.mark.parametrize("mode", ["pool", "fresh"])
def test_many_children_share_a_rotating_file_and_lose_no_line(shop, project, mode):
    source = """
        from logging.handlers import RotatingFileHandler
        logging.root.addHandler(RotatingFileHandler("out", maxBytes=2000, backupCount=1000))
    """
    for number in range(8):
        shop.add("say", f"task {number} says", 200)
    shop.run(source, SAY, mode=mode, POOLSIZE_PER_WORKER=3)
    files = list(project.folder.glob("out*"))
    assert max(file.stat().st_size for file in files) <= 2000
    lines = [line for file in files for line in shop.lines(file.name)]
    assert sorted(lines) == sorted(f"task {t} says {n}" for t in range(8) for n in range(200))


def test_processes_that_a_handler_forks_log_whole_lines_too(shop):
    source = """
        import multiprocessing
        logging.basicConfig(filename="out", format="%(message)s")

        @app.task
        def spread():
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.starmap(say, [(letter * 20_000, 20) for letter in "abc"], 1)
    """
    shop.add("spread")
    shop.run(SAY, source)
    expected = [f"{letter * 20_000} {number}" for letter in "abc" for number in range(20)]
    assert sorted(shop.lines("out")) == sorted(expected)


@pytest.mark.parametrize(
    "set_up",
    [
        """
        import queue
        waiting = queue.Queue()
        logging.root.addHandler(QueueHandler(waiting))
        (listener := QueueListener(waiting, logging.FileHandler("out"))).start()
        atexit.register(listener.stop)
        """,
        """
        import multiprocessing
        waiting = multiprocessing.get_context("fork").Queue()
        logging.root.addHandler(QueueHandler(waiting))
        (listener := QueueListener(waiting, logging.FileHandler("out"))).start()
        atexit.register(listener.stop)
        """,
        """
        import queue
        waiting = queue.Queue()
        logging.root.addHandler(QueueHandler(waiting))
        (listener := QueueListener(waiting, logging.FileHandler("out"))).start()
        atexit.register(listener.stop)
        app.on("child_stop")(listener.stop)
        """,
        """logging.root.addHandler(MemoryHandler(1000, target=logging.FileHandler("out")))""",
    ],
    ids=["a queue", "a queue between processes", "a queue that a hook stops", "a buffer"],
)
def test_handlers_that_hold_records_back_deliver_each_once(shop, set_up):
    shop.add("say", "first", 900), shop.add("say", "second")
    before = "import atexit\nfrom logging.handlers import *"
    output = shop.run(before, set_up, SAY, "logging.warning('script')", MAX_TASKS_PER_CHILD=1)
    assert sorted(shop.lines("out")) == sorted(
        ["script", "second 0", *(f"first {number}" for number in range(900))]
    )
    assert output == ""


def test_a_record_factory_runs_where_each_record_is_made(shop):
    source = """
        def make_record(*args, **kwargs):
            record = logging.LogRecord(*args, **kwargs)
            record.package, record.lock = record.name.upper(), threading.Lock()
            return record

        logging.setLogRecordFactory(make_record)
        logging.basicConfig(filename="out", level="INFO", format="%(package)s %(message)s")
    """
    shop.add("say", "hello")
    shop.run(source, SAY)
    assert shop.lines("out")[1:] == ["SHOP hello 0", "CONQUEUE Worker stopped"]


def test_a_stream_in_memory_has_the_line_in_the_task_and_in_the_script(shop):
    source = """
        import atexit, io
        logging.getLogger("shop").addHandler(logging.StreamHandler(stream := io.StringIO()))
        atexit.register(lambda: print("the script has", stream.getvalue()))

        @app.task
        def read_back():
            say("hello")
            return stream.getvalue()
    """
    task = shop.add("read_back")
    assert "the script has hello 0" in shop.run(SAY, source)
    assert task.result(timeout=0) == "hello 0\n"


def test_a_fresh_child_uses_the_logging_that_is_under_the_main_guard(shop):
    shop.add("say", "hello")
    guarded = (
        """logging.basicConfig(filename="out", level="INFO", format="%(name)s: %(message)s")"""
    )
    assert shop.run(SAY, guarded=guarded, mode="fresh") == ""
    assert shop.lines("out")[1:] == ["shop: hello 0", "conqueue: Worker stopped"]


@pytest.mark.parametrize(
    ("mode", "call"),
    [
        ("pool", "configure()"),
        ("no pool", "configure()"),
        ("pool", "app.on('child_start')(configure)"),
    ],
)
def test_dictconfig_at_its_defaults_does_not_hide_failures(shop, mode, call):
    source = """
        import logging.config

        def configure():
            handlers = {"file": {"class": "logging.FileHandler", "filename": "out"}}
            root = {"handlers": ["file"]}
            logging.config.dictConfig({"version": 1, "handlers": handlers, "root": root})

        @app.task
        def pay(): raise ValueError("declined")
    """
    shop.add("pay")
    shop.run(source, call, mode=mode)
    assert shop.lines("out").count("ValueError: declined") == 1


@pytest.mark.parametrize("use", ["logging.shutdown()", "stream.flush()"])
def test_a_child_can_use_a_stream_that_its_supervisor_was_writing_at_the_fork(shop, use):
    source = f"""
        import fcntl

        unread, full = os.pipe()
        os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
        stream = open(full, "w")
        logging.basicConfig(level="INFO", stream=stream)

        @app.task
        def work(): {use}
    """
    shop.start(source, MAX_TASKS_PER_CHILD=1)
    for _ in range(3):
        assert shop.add("work").result(timeout=20) is None


def test_the_first_failure_and_the_last_are_errors(shop):
    shop.add("pay", retries=3)
    output = shop.run("@app.task\ndef pay(): raise ValueError")
    levels = re.findall(r"(\w+) conqueue\[\d+\] .* failed on attempt", output)
    assert levels == ["ERROR", "WARNING", "WARNING", "ERROR"]


def test_a_handler_that_hangs_as_its_child_ends_is_cut_short(shop):
    source = """
        class Stuck(logging.Handler):
            def emit(self, record): ...
            def flush(self): time.sleep(600)

        @app.task
        def work(): logging.getLogger("shop").addHandler(Stuck())
    """
    task = shop.add("work")
    assert "took too long" in shop.run(source)
    assert task.status() == "succeeded"
