from typing import Annotated

from fastapi import APIRouter, Path, Request
from starlette.concurrency import run_in_threadpool

from fidopt.contracts.uploads import DIGEST_PATTERN, UploadLimits, UploadRequest, UploadStatus, UploadSummary
from fidopt_server.accounts.accounts import organises
from fidopt_server.refusals import Forbidden
from fidopt_server.submissions.eligibility import check_upload
from fidopt_server.uploads import receiving, stored
from fidopt_server.uploads.stored import find_upload
from fidopt_server.web.access import Anyone, SignedIn, TheSite
from fidopt_server.web.rates import UPLOADS, spend

router = APIRouter(prefix="/api/v1", tags=["uploads"])

_BYTES = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/limits")
def read_limits(site: TheSite, _: Anyone) -> UploadLimits:
    return receiving.upload_limits(site)


@router.post("/uploads")
def begin_upload(body: UploadRequest, request: Request, site: TheSite, viewer: SignedIn) -> UploadStatus:
    """Announces files by their checksums. The answer lists the chunks that the server lacks."""
    spend(request, UPLOADS, viewer.id)
    receiving.check_files(site, body)
    with site.reading() as session:
        if not body.kind.is_for_organisers:
            check_upload(session, viewer, body)
        elif not organises(session, viewer):
            raise Forbidden(f'Only an organiser may upload "{body.kind}".')
    return receiving.begin_upload(site, viewer, body)


@router.get("/uploads")
def list_uploads(site: TheSite, viewer: SignedIn) -> list[UploadSummary]:
    """What the server holds for your account, the newest first."""
    with site.reading() as session:
        return stored.stored_uploads(session, viewer)


@router.get("/uploads/{upload}")
def read_upload(upload: str, site: TheSite, viewer: SignedIn) -> UploadStatus:
    with site.reading() as session:
        return receiving.upload_status(session, find_upload(session, viewer, upload))


@router.put("/uploads/{upload}/chunks/{digest}", status_code=204, openapi_extra={"requestBody": _BYTES})
async def send_chunk(
    upload: str, digest: Annotated[str, Path(pattern=DIGEST_PATTERN)], request: Request, site: TheSite, viewer: SignedIn
) -> None:
    """Takes one chunk, in any order. Sending it twice does no harm."""
    await run_in_threadpool(receiving.store_chunk, site, viewer, upload, digest, await request.body())


@router.delete("/uploads/{upload}", status_code=204)
def delete_upload(upload: str, site: TheSite, viewer: SignedIn) -> None:
    """Frees an upload's space. Results and charges stay."""
    with site.writing() as session:
        stored.delete_upload(session, viewer, upload)
