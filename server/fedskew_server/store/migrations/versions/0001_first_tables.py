"""Jobs, their events, clients and their certificates."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sql.Column("number", sql.Integer, primary_key=True),
        sql.Column("id", sql.Text, nullable=False, unique=True),
        sql.Column("kind", sql.Text, nullable=False),
        sql.Column("state", sql.Text, nullable=False, index=True),
        sql.Column("spec", sql.JSON, nullable=False),
        sql.Column("error", sql.Text),
        sql.Column("created", sql.Float, nullable=False),
        sql.Column("finished", sql.Float),
        sql.Column("checkpoint", sql.Text),
        sql.Column("result", sql.JSON),
    )
    op.create_table(
        "events",
        sql.Column("number", sql.Integer, primary_key=True),
        sql.Column("job", sql.Text, sql.ForeignKey("jobs.id"), nullable=False, index=True),
        sql.Column("time", sql.Float, nullable=False),
        sql.Column("kind", sql.Text, nullable=False, index=True),
        sql.Column("data", sql.JSON, nullable=False),
    )
    op.create_table(
        "clients",
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("expected", sql.Boolean, nullable=False),
        sql.Column("last_contact", sql.Float),
    )
    op.create_table(
        "certificates",
        sql.Column("serial", sql.Text, primary_key=True),
        sql.Column("client", sql.Text, sql.ForeignKey("clients.name"), nullable=False),
        sql.Column("expires", sql.Float, nullable=False),
    )
