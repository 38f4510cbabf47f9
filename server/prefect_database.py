"""Making the embedded Prefect server's first database in half the time that the server would take."""

import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import sqlalchemy
from alembic.operations import Operations
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from uvicorn.importer import import_from_string


def create_database(path: Path) -> None:
    """Runs Prefect's own migrations, but in memory and without the thread that each of its statements waits for."""
    config = import_from_string("prefect.server.database.alembic_commands:alembic_config")()
    interface = import_from_string("prefect.server.database:provide_database_interface")()
    scripts = ScriptDirectory(ScriptDirectory.from_config(config).dir, version_locations=[interface.orm.versions_dir])
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(":memory:")) as memory, EnvironmentContext(config, scripts) as environment:
        connection = sqlalchemy.create_engine("sqlite://", creator=lambda: memory).connect()
        environment.configure(connection, target_metadata=interface.Base.metadata, transaction_per_migration=True)
        context = environment.get_context()
        with Operations.context(context), warnings.catch_warnings(action="ignore", category=sqlalchemy.exc.SAWarning):
            for revision in reversed(list(scripts.walk_revisions())):
                with context.begin_transaction(_per_migration=True):
                    revision.module.upgrade()
        context.stamp(scripts, "head")
        connection.commit()
        connection.close()
        with closing(sqlite3.connect(partial)) as file:
            memory.backup(file)
    partial.replace(path)
