"""Who agreed to join a challenge, who verified an account, and the charges that follow a team's former members."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("accounts", sa.Column("verified_by", sa.Integer(), nullable=True))
    op.add_column("accounts", sa.Column("confined", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("memberships", sa.Column("unconfirmed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("phases", sa.Column("frozen_teams", sa.JSON(none_as_null=True), nullable=True))
    op.create_table(
        "charge_shares",
        sa.Column("account_id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_charge_shares_account_id"),
        sa.ForeignKeyConstraint(["submission_id"], ["charges.submission_id"], name="fk_charge_shares_submission_id"),
        sa.PrimaryKeyConstraint("account_id", "submission_id", name="pk_charge_shares"),
    )
    op.create_index("ix_charge_shares_submission_id", "charge_shares", ["submission_id"])
    # Until now, only an application, a team or a submission showed that someone had joined by their own choice.
    op.execute(
        """
        UPDATE memberships SET unconfirmed = TRUE
        WHERE role <> 'applicant' AND team_id IS NULL AND NOT EXISTS (
            SELECT 1 FROM submissions JOIN phases ON phases.id = submissions.phase_id
            WHERE submissions.account_id = memberships.account_id AND phases.challenge_id = memberships.challenge_id
        )
        """
    )
