"""A mock of a paid service. Like a real one, it acts once for each idempotency key."""

from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import FastAPI, Header

Kind = Literal["charges", "refunds"]

service = FastAPI()
books: dict[Kind, dict[str, dict[str, Any]]] = {"charges": {}, "refunds": {}}


@service.post("/{kind}")
async def add_entry(
    kind: Kind, fields: dict[str, Any], idempotency_key: Annotated[str, Header()]
) -> dict[str, Any]:
    entry = books[kind].setdefault(idempotency_key, {**fields, "id": uuid4().hex, "requests": 0})
    entry["requests"] += 1
    return entry


@service.get("/{kind}")
async def list_entries(kind: Kind) -> list[dict[str, Any]]:
    return list(books[kind].values())
