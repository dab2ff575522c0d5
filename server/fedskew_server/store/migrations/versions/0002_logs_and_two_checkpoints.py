"""A job's rounds beside its checkpoints, and the checkpoint before its last."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sql.Column("earlier_checkpoint", sql.Text))
    op.create_table(
        "logs",
        sql.Column("job", sql.Text, sql.ForeignKey("jobs.id"), primary_key=True),
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("position", sql.Integer, primary_key=True),
        sql.Column("entry", sql.JSON, nullable=False),
    )
