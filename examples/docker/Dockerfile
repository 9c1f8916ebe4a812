# Built from the top of the repository: see compose.yaml.
FROM python:3.13-slim

COPY setup.py pyproject.toml README.rst /src/
COPY conqueue /src/conqueue
RUN pip install --no-cache-dir /src

WORKDIR /app
COPY examples/docker/*.py ./
USER nobody
# In this form the worker is the process that gets TERM.
CMD ["conqueue", "worker", "--app", "shop"]
