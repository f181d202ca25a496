"""Narrows queries to the sandboxes and templates that a limited key reaches."""

from typing import Any

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Mapped
from sqlmodel import col, select

from hullbox.domain.access.rights import SandboxScope
from hullbox.store.tables import SandboxRow, TemplateRow


def sandbox_within(scope: SandboxScope) -> list[ColumnElement[bool]]:
    """Return the conditions on a sandbox's own row. They are `Sandbox.is_within` in SQL."""
    conditions: list[ColumnElement[bool]] = []
    if scope.template_ids is not None:
        conditions.append(col(SandboxRow.template_id).in_(scope.template_ids))
    if scope.key_id is not None:
        conditions.append(col(SandboxRow.key_id) == scope.key_id)
    return conditions


def about_sandbox_within(scope: SandboxScope, sandbox_id: Mapped[Any]) -> list[ColumnElement[bool]]:
    """Return the conditions on another table's row, whose column `sandbox_id` names its sandbox."""
    if not scope.is_limited:
        return []
    is_teams_own = col(SandboxRow.build_id).is_(None)
    sandbox = select(SandboxRow.id).where(SandboxRow.id == sandbox_id, is_teams_own, *sandbox_within(scope))
    return [sandbox.correlate_except(SandboxRow).exists()]


def template_within(scope: SandboxScope) -> list[ColumnElement[bool]]:
    return [] if scope.template_ids is None else [col(TemplateRow.id).in_(scope.template_ids)]
