"""Corrections of the scorer, derived columns, and the groups of a dataset's cases."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("case_sets", sa.Column("evaluation", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("editions", sa.Column("first_scoring", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("editions", sa.Column("corrects_id", sa.Integer(), nullable=True))
    op.create_index("ix_editions_corrects_id", "editions", ["corrects_id"], unique=True)
    op.add_column("known_datasets", sa.Column("groups", sa.JSON(none_as_null=True), nullable=True))
    op.execute(
        "UPDATE editions SET first_scoring = (SELECT default_scoring FROM case_sets WHERE id = editions.case_set_id) "
        "WHERE evaluator_upload_id IS NULL"
    )
