"""Checksums of stored files, the expiry of uploads, and the workers whose disks are too small for a job."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "stored_files",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=True),
        sa.Column("checksums", sa.LargeBinary(), nullable=True),
        sa.Column("damage", sa.Text(), nullable=True),
        sa.Column("given_up", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_stored_files")),
    )
    op.create_index(op.f("ix_stored_files_damage"), "stored_files", ["damage"])
    op.create_index(op.f("ix_submissions_model_upload_id"), "submissions", ["model_upload_id"])
    op.add_column("uploads", sa.Column("expires", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("too_large_for", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("case_sets", sa.Column("grids", sa.JSON(none_as_null=True), nullable=True))
