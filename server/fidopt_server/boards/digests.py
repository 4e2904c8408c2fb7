"""The digests of what made a board, for whoever may see that board."""

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from fidopt.contracts.digests import Digests, EntryDigests
from fidopt_server.boards.snapshots import Target
from fidopt_server.database.tables import Form, Submission, Upload
from fidopt_server.refusals import NotFound


def image_id_of(image: str | None) -> str | None:
    """A runtime without Docker may know an image by a path on the worker, which is nobody else's concern."""
    return image if image and image.startswith("sha256:") else None


def digests_of(session: Session, target: Target) -> Digests:
    """Uploaded predictions get none: where they are a few classes, someone could try every answer against it."""
    phase, board = target.phase, target.shown.board
    if phase is None:
        raise NotFound("A combined board has no digests of its own. Each of its phases has them.")
    edition = phase.edition
    if edition is None or target.shown.withheld:
        return Digests()
    image, model = aliased(Upload), aliased(Upload)
    rows = session.execute(
        select(Submission.id, Submission.image_id, image.digest, model.digest)
        .outerjoin(image, (image.id == Submission.upload_id) & (Submission.form == Form.CONTAINER))
        .outerjoin(model, model.id == Submission.model_upload_id)
        .where(Submission.phase_id == phase.id)
    )
    found = {key: {"image": image_id_of(ran), "upload": file, "model": weights} for key, ran, file, weights in rows}

    def digest(upload_id: str | None) -> str | None:
        return session.get_one(Upload, upload_id).digest if upload_id else None

    return Digests(
        cases=edition.case_set.checksum if edition.case_set else None,
        truth=digest(edition.truth_upload_id),
        evaluator=digest(edition.evaluator_upload_id),
        scorer_version=None if edition.evaluator_upload_id else edition.scorer_version,
        entries=tuple(
            EntryDigests(id=line.id, name=line.name, team=line.team, **found.get(line.id, {}))
            for line in (*board.ranked, *board.unranked)
        ),
    )
