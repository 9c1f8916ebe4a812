"""Workers that run an edited copy of an example, as after a deploy."""


def deploy(project, module, edits=None, **environment):
    """Start a worker on the file `module`, with each key of `edits` replaced by its value."""
    source = module.read_text()
    short_lease = {"app = Conqueue(": "app = Conqueue(LEASE_SECONDS=3, POOLSIZE_PER_WORKER=1, "}
    for old, new in (short_lease | (edits or {})).items():
        assert source.count(old) == 1, f"{module.name} must have {old!r} once"
        source = source.replace(old, new)
    (project.folder / module.name).write_text(source)
    # Python would take an edit of the same size, in the same second, for the cached code.
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    command = ["-m", "conqueue", "worker", "--app", module.stem]
    return project.start_python(*command, environment=environment)
