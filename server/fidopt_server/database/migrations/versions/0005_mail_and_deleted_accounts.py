"""Mail addresses, the mail that waits to be sent, and deleted accounts."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    moment = sa.DateTime(timezone=True)
    op.add_column("accounts", sa.Column("email", sa.Text(), nullable=True))
    op.add_column("accounts", sa.Column("unconfirmed_email", sa.Text(), nullable=True))
    op.add_column("accounts", sa.Column("mail_announcements", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("accounts", sa.Column("mail_submissions", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column(
        "accounts", sa.Column("verification_withdrawn", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("accounts", sa.Column("deleted_at", moment, nullable=True))
    op.create_index("ix_accounts_email", "accounts", ["email"], unique=True)
    op.create_table(
        "mails",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("account_id", sa.Integer(), nullable=False),
        sa.Column("topic", sa.String(32), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("created_at", moment, nullable=False),
        sa.Column("due_at", moment, nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_mails_account_id"),
        sa.PrimaryKeyConstraint("id", name="pk_mails"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_mails_account_id", "mails", ["account_id"])
    op.create_table(
        "used_proofs",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_used_proofs"),
    )
    op.execute(
        """
        UPDATE accounts SET verification_withdrawn = TRUE
        WHERE NOT verified AND 'Withdrew the verification of ' || name || '.' IN (SELECT action FROM audit_events)
        """
    )
