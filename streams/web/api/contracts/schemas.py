"""Models as JSON Schema. No object is closed, so a later release may add fields."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

Json = dict[str, Any]
VERSION = "1"  # of the contracts, not of the release: only a change that breaks a reader moves it
_COMPONENT = "#/components/schemas/{model}"


class Untitled(GenerateJsonSchema):
    """Code generators make a type of everything that has a title."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def standalone(model: type[BaseModel]) -> Json:
    return {"$schema": Untitled.schema_dialect, **model.model_json_schema(schema_generator=Untitled)}


def components(*models: type[BaseModel]) -> Json:
    """The models and all that they hold, by name, as OpenAPI and AsyncAPI both keep them."""
    wanted = [(model, "validation") for model in models]
    _, schema = models_json_schema(wanted, ref_template=_COMPONENT, schema_generator=Untitled)  # type: ignore[arg-type]
    return dict(schema["$defs"])


def reference(model: type[BaseModel]) -> Json:
    return {"$ref": _COMPONENT.format(model=model.__name__)}
