"""Defines the base class of the tools, which describes a tool to clients and validates its arguments."""

import inspect
import json
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mcp import types
from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from hullbox.mcp.api import Api

READS = types.ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False)
ADDS = types.ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=False, open_world_hint=False)
REPLACES = ADDS.model_copy(update={"destructive_hint": True, "idempotent_hint": True})
RUNS_CODE = ADDS.model_copy(update={"destructive_hint": True, "open_world_hint": True})


@dataclass(frozen=True)
class Result:
    """Holds what a tool answers."""

    text: str
    images: list[types.ImageContent] = field(default_factory=list)


class Tool(BaseModel):
    """Holds the arguments of one call. A subclass is a tool, whose docstring is its description."""

    # An unknown argument is an error, since a misspelt `allowed_hosts` would leave a sandbox open.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    tool_name: ClassVar[str]
    hints: ClassVar[types.ToolAnnotations]

    @abstractmethod
    async def run(self, api: Api) -> Result:
        """Do the tool's work. Raise `ToolError` if it cannot be done."""

    @classmethod
    def describe(cls) -> types.Tool:
        schema = cls.model_json_schema(schema_generator=_PlainSchema)
        del schema["title"], schema["description"]
        for argument in schema["properties"].values():
            argument["description"] = _unwrap(argument["description"])
        return types.Tool(
            name=cls.tool_name,
            title=cls.tool_name.replace("_", " ").capitalize().replace("url", "URL"),
            description=_unwrap(inspect.getdoc(cls) or ""),
            input_schema=schema,
            annotations=cls.hints,
        )


class _PlainSchema(GenerateJsonSchema):
    """Shows an argument that may be null as one that may be left out, since some models' APIs refuse `anyOf`."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def as_json(record: object) -> str:
    """Write a record on one line, whatever characters its texts hold."""
    return json.dumps(record, ensure_ascii=False)


def _unwrap(docstring: str) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in docstring.split("\n\n"))
