"""Converts templates, builds, layers and log lines to rows and back."""

from dataclasses import asdict
from datetime import datetime

from pydantic import TypeAdapter

from hullbox.domain.templates.template import Build, CommandDefaults, Layer, LogLine, Template
from hullbox.store.tables import BuildLogRow, BuildRow, LayerRow, TemplateRow

_BUILD = TypeAdapter(Build)


def template_from_row(row: TemplateRow, team_name: str) -> Template:
    return Template(team_name=team_name, **row.model_dump())


def build_from_row(row: BuildRow) -> Build:
    """Return the row's build. The other direction needs no function, since `asdict` gives the columns."""
    return _BUILD.validate_python(row.model_dump())


def layer_to_row(layer: Layer, template_id: str, used_at: datetime) -> LayerRow:
    columns = asdict(layer)
    columns["saved_id"] = columns.pop("snapshot_id")
    return LayerRow(template_id=template_id, used_at=used_at, **columns)


def layer_from_row(row: LayerRow) -> Layer:
    return Layer(
        key=row.key,
        snapshot_id=row.saved_id,
        disk=row.disk,
        disk_mib=row.disk_mib,
        context=CommandDefaults(**row.context),
    )


def log_line_from_row(row: BuildLogRow) -> LogLine:
    return LogLine(**row.model_dump(exclude={"build_id", "number"}))
