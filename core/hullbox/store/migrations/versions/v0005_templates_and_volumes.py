"""Templates, builds and volumes. Each tagged snapshot becomes a build."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def _column(name: str, kind: Any = sa.String, *, optional: bool = False) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=optional)


def _link(table: str, name: str, other: str, on_delete: str | None = "CASCADE") -> sa.Column[Any]:
    key = sa.ForeignKey(f"{other}.id", name=f"fk_{table}_{name}", ondelete=on_delete)
    return sa.Column(name, sa.String, key, nullable=False)


def upgrade() -> None:
    for name, kind in (("mounts", sa.JSON), ("startup", sa.JSON), ("build_id", sa.String)):
        op.add_column("sandboxes", _column(name, kind, optional=True))
    templates = op.create_table(
        "templates",
        *map(_column, ("id", "upload_key")),
        _link("templates", "team_id", "teams", None),
        _column("name", optional=True),
        _column("is_public", sa.Boolean),
        _column("created_at", sa.DateTime),
        _column("updated_at", sa.DateTime),
        _column("spawn_count", sa.BigInteger),
        _column("last_spawned_at", sa.DateTime, optional=True),
        sa.PrimaryKeyConstraint("id", name="pk_templates"),
        sa.Index("ix_templates_name", "team_id", "name", unique=True),
    )
    builds = op.create_table(
        "builds",
        *map(_column, ("id", "status", "source_id", "lineage")),
        _link("builds", "template_id", "templates"),
        *(_column(name, sa.JSON) for name in ("machine", "wanted_tags", "context", "startup")),
        _column("created_at", sa.DateTime),
        _column("finished_at", sa.DateTime, optional=True),
        _column("failure", sa.JSON, optional=True),
        _column("is_snapshot", sa.Boolean),
        _column("disk_mib", sa.Integer),
        _column("disk_id", optional=True),
        _column("memory_id", optional=True),
        sa.PrimaryKeyConstraint("id", name="pk_builds"),
        sa.Index("ix_builds_template_id", "template_id"),
    )
    tags = op.create_table(
        "tags",
        _link("tags", "template_id", "templates"),
        _column("tag"),
        _link("tags", "build_id", "builds"),
        _column("created_at", sa.DateTime),
        sa.PrimaryKeyConstraint("template_id", "tag", name="pk_tags"),
        sa.Index("ix_tags_build_id", "build_id"),
    )
    op.create_table(
        "build_logs",
        _link("build_logs", "build_id", "builds"),
        _column("number", sa.Integer),
        _column("at", sa.DateTime),
        *map(_column, ("level", "step", "message")),
        sa.PrimaryKeyConstraint("build_id", "number", name="pk_build_logs"),
    )
    op.create_table(
        "layers",
        *map(_column, ("key", "saved_id", "disk")),
        _link("layers", "template_id", "templates"),
        _column("disk_mib", sa.Integer),
        _column("context", sa.JSON),
        _column("used_at", sa.DateTime),
        sa.PrimaryKeyConstraint("key", name="pk_layers"),
        sa.Index("ix_layers_template_id", "template_id"),
    )
    op.create_table(
        "volumes",
        *map(_column, ("id", "name", "token")),
        _link("volumes", "team_id", "teams", None),
        _column("created_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_volumes"),
        sa.Index("ix_volumes_name", "team_id", "name", unique=True),
    )
    _move_snapshots(templates, builds, tags)
    op.drop_table("snapshots")


def _move_snapshots(templates: sa.Table, builds: sa.Table, tags: sa.Table) -> None:
    connection, moved = op.get_bind(), set()
    old = sa.Table("snapshots", sa.MetaData(), autoload_with=connection)
    for row in connection.execute(old.select().where(old.c.tag.is_not(None)).order_by(old.c.created_at)).all():
        if row.template_id not in moved:
            moved.add(row.template_id)
            template = {"id": row.template_id, "team_id": row.team_id, "name": row.name, "is_public": False}
            template |= {"upload_key": secrets.token_hex(32), "spawn_count": 0}
            connection.execute(
                templates.insert(), template | dict.fromkeys(("created_at", "updated_at"), row.created_at)
            )
        build = {
            **dict.fromkeys(("id", "disk_id", "memory_id"), row.id),
            **dict.fromkeys(("created_at", "finished_at"), row.created_at),
            "template_id": row.template_id,
            "status": "ready",
            "machine": {"disk": row.disk, "size": {"vcpus": row.vcpus, "memory_mib": row.memory_mib}},
            "wanted_tags": [row.tag],
            "is_snapshot": True,
            "source_id": row.source_id,
            "disk_mib": row.disk_mib,
            "context": {"user": row.user, "workdir": row.workdir, "env": row.env},
            "startup": {},
            "lineage": "",
        }
        connection.execute(builds.insert(), build)
        tag = {"template_id": row.template_id, "tag": row.tag, "build_id": row.id, "created_at": row.created_at}
        connection.execute(tags.insert(), tag)
