"""A challenge's logo and the figures of its pages."""

import hashlib
import re
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.contracts.page_images import LARGEST_IMAGE
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.datasets import lock_benchmark
from fidopt_server.database.tables import Account, Challenge, ChallengeImage
from fidopt_server.refusals import Conflict, NotFound, TooLarge

MOST_IMAGES = 100
# Not SVG, which can hold a script.
_STARTS = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
}


def images_of(session: Session, challenge: Challenge) -> Sequence[ChallengeImage]:
    listed = select(ChallengeImage).filter_by(challenge_id=challenge.id)
    return session.scalars(listed.order_by(ChallengeImage.name)).all()


def find_image(session: Session, challenge: Challenge, name: str) -> ChallengeImage:
    if (image := session.get(ChallengeImage, (challenge.id, name))) is None:
        raise NotFound(f'{challenge.slug} has no image "{name}".')
    return image


def store_image(session: Session, organiser: Account, challenge: Challenge, name: str, content: bytes) -> None:
    """It replaces an image of the same name."""
    if not re.fullmatch(r"\w[\w .()+-]{0,99}", name):
        raise Refusal(f'{name!a} cannot name an image. Use up to 100 letters, digits, ".", "_" and "-".')
    if len(content) > LARGEST_IMAGE:
        raise TooLarge(f"{name} has more than {LARGEST_IMAGE / 1e6:g} MB. Make it smaller.")
    media_type = next((kind for kind, start in _STARTS.items() if re.match(start, content, re.DOTALL)), None)
    if media_type is None:
        raise Refusal(f"{name} is not a PNG, JPEG, GIF or WebP image. Save it as one of those.")
    lock_benchmark(session)
    held, sha256 = (
        {each.name: each.sha256 for each in images_of(session, challenge)},
        hashlib.sha256(content).hexdigest(),
    )
    if name not in held and len(held) >= MOST_IMAGES:
        raise Conflict(f"A challenge may have {MOST_IMAGES} images. Delete one first.")
    if held.get(name) != sha256:
        values = {"media_type": media_type, "content": content, "sha256": sha256}
        session.merge(ChallengeImage(challenge_id=challenge.id, name=name, **values))
        audit(session, challenge.id, organiser, f"Uploaded the image {name}.")


def delete_image(session: Session, organiser: Account, challenge: Challenge, name: str) -> None:
    session.delete(find_image(session, challenge, name))
    audit(session, challenge.id, organiser, f"Deleted the image {name}.")
