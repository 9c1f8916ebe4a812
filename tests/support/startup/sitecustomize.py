"""Python runs this first in each process that a `Project` starts."""

import sys

# redis imports this if it is installed, which adds a seventh to the start of a worker. It is
# installed only because the SDK's traces and logs are, and those do not need it.
sys.modules["opentelemetry.sdk.metrics"] = None
