"""Runs the schema migrations on the connection that `runner.upgrade` passes. Alembic loads this module itself."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
