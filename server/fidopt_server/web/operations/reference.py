"""The API as an OpenAPI document, and as a page drawn from that."""

import copy
from collections import defaultdict
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response

from fidopt_server.web import access
from fidopt_server.web.access import Anyone
from fidopt_server.web.pages import render

router = APIRouter(include_in_schema=False)

_CALLERS = {
    access.anyone: "anyone",
    access.signed_in: "signed in",
    access.admin: "site admin",
    access.any_organiser: "any organiser",
    access.organiser: "the challenge's organisers",
}
_REFUSAL = {
    "type": "object",
    "required": ["detail"],
    "properties": {"detail": {"type": "string", "description": "What is wrong, and how to fix it."}},
}
_REFUSED = {
    "description": "Refused",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
}


def describe_api(app: FastAPI) -> dict[str, Any]:
    document, rules = copy.deepcopy(app.openapi()), access.declared_rules(app)
    document["paths"] = {
        path: item for path, item in document["paths"].items() if path.startswith(("/api/v1/", "/health"))
    }
    for path, item in document["paths"].items():
        for method, operation in item.items():
            rule = rules[method.upper(), path]
            operation["x-callers"] = _CALLERS[rule]
            operation["security"] = [{"token": []}, *([{}] if rule is access.anyone else [])]
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _REFUSED, "503": _REFUSED}
    schemas = document["components"]["schemas"]
    document["components"] = {
        "schemas": {name: schemas[name] for name in schemas if not name.endswith("ValidationError")}
        | {"Refusal": _REFUSAL},
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return document


@router.get("/api/v1/openapi.json")
def read_openapi(request: Request, _: Anyone) -> dict[str, Any]:
    return describe_api(request.app)


@router.get("/api/docs")
def reference_page(request: Request, _: Anyone) -> Response:
    document, sections = describe_api(request.app), defaultdict(list)
    for path, item in document["paths"].items():
        for method, operation in item.items():
            sections[operation.get("tags", ["other"])[0]].append((method.upper(), path, operation))
    return render(request, "operations/api.html", sections=sections, schemas=document["components"]["schemas"])
