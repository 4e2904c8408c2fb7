"""Drafts, images, announcements, agreements, evaluators' logs, try-outs' evaluators, finalists, and clusters."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    _add_drafts_and_pages()
    _add_evaluator_runs_and_finalists()
    _add_clusters()
    _confirm_open_downloads()


def _refers(table: str, column: str, other: str, ondelete: str | None = None) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{other}.id"], name=f"fk_{table}_{column}", ondelete=ondelete)


def _add_drafts_and_pages() -> None:
    moment = sa.DateTime(timezone=True)
    op.add_column("challenges", sa.Column("is_draft", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "challenge_images",
        sa.Column("challenge_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        _refers("challenge_images", "challenge_id", "challenges"),
        sa.PrimaryKeyConstraint("challenge_id", "name", name="pk_challenge_images"),
    )
    op.create_table(
        "announcements",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("challenge_id", sa.Integer(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("markdown", sa.Text(), nullable=False),
        sa.Column("created_at", moment, nullable=False),
        _refers("announcements", "challenge_id", "challenges"),
        sa.PrimaryKeyConstraint("id", name="pk_announcements"),
    )
    op.create_index("ix_announcements_challenge_id", "announcements", ["challenge_id"])
    op.create_table(
        "agreement_texts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("challenge_id", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("markdown", sa.Text(), nullable=False),
        sa.Column("created_at", moment, nullable=False),
        _refers("agreement_texts", "challenge_id", "challenges"),
        sa.PrimaryKeyConstraint("id", name="pk_agreement_texts"),
        sa.UniqueConstraint("challenge_id", "sha256", name="uq_agreement_texts_challenge_id_sha256"),
    )
    op.create_table(
        "agreement_acceptances",
        sa.Column("text_id", sa.Integer(), nullable=False),
        sa.Column("account_id", sa.Integer(), nullable=False),
        sa.Column("created_at", moment, nullable=False),
        _refers("agreement_acceptances", "text_id", "agreement_texts"),
        _refers("agreement_acceptances", "account_id", "accounts"),
        sa.PrimaryKeyConstraint("text_id", "account_id", name="pk_agreement_acceptances"),
    )
    op.create_index("ix_agreement_acceptances_account_id", "agreement_acceptances", ["account_id"])


def _add_evaluator_runs_and_finalists() -> None:
    moment = sa.DateTime(timezone=True)
    op.add_column("submissions", sa.Column("finalist_id", sa.Text(), nullable=True))
    op.add_column("submissions", sa.Column("downloadable", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_submissions_finalist_id", "submissions", ["finalist_id"])
    op.create_table(
        "evaluator_runs",
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("edition_id", sa.Integer(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.Column("rejected", sa.Boolean(), nullable=False),
        sa.Column("log", sa.Text(), nullable=False),
        sa.Column("unread_metrics", sa.Text(), nullable=True),
        sa.Column("created_at", moment, nullable=False),
        _refers("evaluator_runs", "job_id", "jobs", "CASCADE"),
        _refers("evaluator_runs", "submission_id", "submissions", "CASCADE"),
        _refers("evaluator_runs", "edition_id", "editions", "CASCADE"),
        sa.PrimaryKeyConstraint("job_id", name="pk_evaluator_runs"),
    )
    op.create_index("ix_evaluator_runs_submission_id", "evaluator_runs", ["submission_id"])
    op.create_table(
        "try_out_evaluators",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("evaluator_upload_id", sa.Text(), nullable=False),
        sa.Column("truth_upload_id", sa.Text(), nullable=True),
        _refers("try_out_evaluators", "submission_id", "submissions", "CASCADE"),
        _refers("try_out_evaluators", "evaluator_upload_id", "uploads"),
        _refers("try_out_evaluators", "truth_upload_id", "uploads"),
        sa.PrimaryKeyConstraint("submission_id", name="pk_try_out_evaluators"),
    )
    op.create_table(
        "finalists",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("upload_id", sa.Text(), nullable=False),
        sa.Column("model_upload_id", sa.Text(), nullable=True),
        sa.Column("created_at", moment, nullable=False),
        _refers("finalists", "submission_id", "submissions", "CASCADE"),
        _refers("finalists", "upload_id", "uploads"),
        _refers("finalists", "model_upload_id", "uploads"),
        sa.PrimaryKeyConstraint("submission_id", name="pk_finalists"),
    )
    op.create_index("ix_finalists_upload_id", "finalists", ["upload_id"])
    op.create_index("ix_finalists_model_upload_id", "finalists", ["model_upload_id"])


def _add_clusters() -> None:
    op.add_column("workers", sa.Column("refuses_images", sa.Text(), nullable=True))
    op.create_table(
        "input_copies",
        sa.Column("case_set_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=False),
        _refers("input_copies", "case_set_id", "case_sets"),
        sa.PrimaryKeyConstraint("case_set_id", name="pk_input_copies"),
    )


def _confirm_open_downloads() -> None:
    """An open phase has handed out its test inputs already, so an upgrade does not take the download away."""
    columns = ("id", "challenge_id", "slug", "import_id", "is_open", "withdrawn")
    phases = sa.table("phases", *map(sa.column, columns), sa.column("document", sa.JSON()))
    imports = sa.table("case_imports", sa.column("id"), sa.column("findings", sa.JSON()))
    challenges = sa.table("challenges", sa.column("id"), sa.column("slug"))
    listed = sa.select(phases, imports.c.findings).where(
        imports.c.id == phases.c.import_id, challenges.c.id == phases.c.challenge_id, challenges.c.slug != "benchmark"
    )
    rows = [row for row in op.get_bind().execute(listed) if not row.withdrawn]
    marks = {row.id: {mark for each in row.findings.get("patients", ()) for mark in each} for row in rows}
    for row in rows:
        if row.is_open and row.document.get("accepts", "algorithms") != "algorithms":
            others = (each for each in rows if each.challenge_id == row.challenge_id and each.id != row.id)
            if shared := [each.slug for each in others if marks[each.id] & marks[row.id]]:
                confirmed = row.document | {"may_reveal": shared}
                op.execute(phases.update().where(phases.c.id == row.id).values(document=confirmed))
