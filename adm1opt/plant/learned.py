"""Learned terms as tables of a plant file."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from adm1opt.core.species import UNITS
from adm1opt.core.terms import Term
from adm1opt.errors import check_names
from adm1opt.plant.documents import checking, respelled


def _term(entry: Any) -> Term:
    """Only a learner that is already defined can be named, so a file runs no code."""
    if isinstance(entry, Mapping):
        kind = next((str(own).strip().lower() for key, own in entry.items() if key.strip().lower() == "kind"), "")
        check_names([kind], Term.kinds, "kind")
        table = respelled(entry, ["kind", *(own.name for own in fields(Term.kinds[kind]))], "key")
        with checking(kind):
            entry = TypeAdapter(Term.kinds[kind]).validate_python(table)
    if not (isinstance(entry, Term) and entry.weights):
        raise ValueError("should be a trained term")
    check_names(entry.inputs, UNITS, "quantity")
    return entry


def _table(term: Term) -> dict[str, Any]:
    return {"kind": type(term).__name__.lower(), **asdict(term)}


Learned = Annotated[Any, PlainValidator(_term), PlainSerializer(_table)]
