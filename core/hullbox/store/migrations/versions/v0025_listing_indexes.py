"""A list of the sandboxes in one state no longer reads those in the others."""

from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    for column in ("parked", "state"):
        op.create_index(
            f"ix_sandboxes_listing_by_{column}", "sandboxes", ["team_id", "ended_at", column, "started_at", "id"]
        )
