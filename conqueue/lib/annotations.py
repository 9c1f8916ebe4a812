"""Reads a function's signature, whatever its annotations name."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
        """A name that does not exist yet becomes a ForwardRef, where it would raise NameError."""
        return inspect.signature(function, annotation_format=Format.FORWARDREF, **options)

else:

    def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
        return inspect.signature(function, **options)
