"""Uploading and serving a challenge's images."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response, UploadFile

from fidopt_server.challenges.images import delete_image, find_image, images_of, store_image
from fidopt_server.challenges.queries import find_challenge
from fidopt_server.web.access import Anyone, Organiser, TheSite
from fidopt_server.web.challenges.manage import render_managed
from fidopt_server.web.pages import redirect

router = APIRouter(tags=["organising"])

_API, _PAGE = "/api/v1/challenges/{challenge}/images", "/manage/{challenge}/images"


async def _body(request: Request, _: Organiser) -> bytes:
    return await request.body()


@router.get(_API)
def list_images(site: TheSite, organiser: Organiser) -> dict[str, str]:
    """Each image's SHA-256, by its name."""
    with site.reading() as session:
        return {image.name: image.sha256 for image in images_of(session, organiser.challenge)}


@router.put(f"{_API}/{{name}}", status_code=204)
def put_image(name: str, content: Annotated[bytes, Depends(_body)], site: TheSite, organiser: Organiser) -> None:
    """The body is a PNG, JPEG, GIF or WebP file of up to 2 MB. Whoever may see the challenge may see it."""
    with site.writing() as session:
        store_image(session, organiser.account, organiser.challenge, name, content)


@router.delete(f"{_API}/{{name}}", status_code=204)
def remove_image(name: str, site: TheSite, organiser: Organiser) -> None:
    """Pages that name it then show its description."""
    with site.writing() as session:
        delete_image(session, organiser.account, organiser.challenge, name)


@router.get("/images/{challenge}/{name}", include_in_schema=False)
def show_image(challenge: str, name: str, site: TheSite, _: Anyone) -> Response:
    with site.reading() as session:
        image = find_image(session, find_challenge(session, challenge), name)
        return Response(image.content, media_type=image.media_type)


@router.get(_PAGE, include_in_schema=False)
def images_page(request: Request, site: TheSite, organiser: Organiser) -> Response:
    return render_managed(request, "images", organiser, images=list(list_images(site, organiser)))


@router.post(_PAGE, include_in_schema=False)
def upload_image(file: UploadFile, request: Request, site: TheSite, organiser: Organiser) -> Response:
    put_image(file.filename or "", file.file.read(), site, organiser)
    return redirect(request.url.path)


@router.post(f"{_PAGE}/delete", include_in_schema=False)
def delete_from_page(name: Annotated[str, Form()], site: TheSite, organiser: Organiser) -> Response:
    remove_image(name, site, organiser)
    return redirect(_PAGE.format(challenge=organiser.challenge.slug))
