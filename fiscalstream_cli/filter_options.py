"""Command-line options, made from the models in `fiscalstream.filters`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from fiscalstream.filters import AppFilter, Filters, OneOf

_Command = Callable[..., None]


def _option(criteria: type[Filters], name: str) -> Any:
    field = criteria.model_fields[name]
    choices = [f"One of {', '.join(mark.choices)}." for mark in field.metadata if isinstance(mark, OneOf)]
    return typer.Option("--" + name.replace("_", "-"), help=" ".join(filter(None, [field.description, *choices])))


App = Annotated[str | None, _option(AppFilter, "app")]


def filter_options(criteria: type[Filters], *only: str) -> Callable[[_Command], _Command]:
    """Gives a command an option for each field of `criteria`, or for `only` those. It gets them as `**filters`."""

    def add_options(command: _Command) -> _Command:
        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [one for one in inspect.signature(command).parameters.values() if one.kind is not one.VAR_KEYWORD]
        options = [
            inspect.Parameter(name, keyword, default=None, annotation=Annotated[str | None, _option(criteria, name)])
            for name in only or criteria.model_fields
        ]
        # Typer reads a command's options from its signature.
        signature = inspect.Signature([*options, *(one.replace(kind=keyword) for one in own)])
        command.__signature__ = signature  # type: ignore[attr-defined]
        return command

    return add_options
