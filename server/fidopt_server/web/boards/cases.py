"""The pages that show a submission's result on each case."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fidopt.boards import wording
from fidopt_server.boards.pictures import Pictures, forget_failed_drawings, list_cases, open_result, pictures_of
from fidopt_server.database.tables import Drawing
from fidopt_server.refusals import NotFound
from fidopt_server.web.access import SignedIn, TheSite
from fidopt_server.web.pages import redirect, render

router = APIRouter(prefix="/submissions/{submission_id}", include_in_schema=False)


@router.get("/cases")
def cases(
    submission_id: str,
    request: Request,
    site: TheSite,
    viewer: SignedIn,
    case: str | None = None,
    position: Annotated[int | None, Query(ge=0)] = None,
) -> HTMLResponse:
    submission, result = open_result(site, submission_id, viewer)
    with site.reading() as session:
        listed, columns = list_cases(session, submission, result)
    ids = [each.id for each in listed]
    if case is not None and case not in ids:
        raise NotFound(f'This submission has no case "{case}".')
    place = 0 if case is None else ids.index(case)
    pictures = pictures_of(site, submission, result, listed[place:]) if listed else Pictures()
    if slices := pictures.slices:
        position = slices.start if position is None else min(position, len(slices.slices) - 1)
    context = {"cases": listed, "columns": columns, "place": place, "pictures": pictures, "position": position}
    return render(request, "boards/cases.html", submission=submission, wording=wording, **context)


@router.get("/picture")
def picture(
    submission_id: str, case: str, position: Annotated[int, Query(ge=0)], site: TheSite, viewer: SignedIn
) -> Response:
    _, result = open_result(site, submission_id, viewer)
    with site.reading() as session:
        drawing = session.get(Drawing, (result.id, case))
    slices = drawing.slices["slices"] if drawing and drawing.slices else []
    if position >= len(slices):
        raise NotFound("There is no such picture.")
    return Response(site.files.get(slices[position]["file"]), media_type="image/png")


@router.post("/redraw")
def redraw(submission_id: str, case: Annotated[str, Form()], site: TheSite, viewer: SignedIn) -> RedirectResponse:
    submission, result = open_result(site, submission_id, viewer)
    forget_failed_drawings(site, result)
    return redirect(f"/submissions/{submission.id}/cases?{urlencode({'case': case})}")
