"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from fiscalstream.action_requests import RefusedError
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.logs import RateLimitedLog

RETRY_AFTER = {"Retry-After": "2"}
_REFUSALS = {"not_found": 404, "not_listed": 409, "changed": 409, "number_used": 409, "key_reused": 422}
_log = RateLimitedLog()


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> web.Response:
    detail = detail.encode(errors="replace").decode()  # it may quote a request that is not UTF-8
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return web.Response(
        status=status, body=orjson.dumps(body), content_type="application/problem+json", headers=headers
    )


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusedError as error:
        return problem(_REFUSALS.get(error.code, 400), str(error))
    except BadRequestError as error:
        return problem(400, str(error))
    except TryAgainError as error:
        return problem(503, str(error), RETRY_AFTER)
    except NeedsOperatorError as error:
        _log.warn("A query needs an operator", cause=str(error))
        return problem(500, str(error))
    except web.HTTPError as error:
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return problem(error.status, "/openapi.json describes the API", allow)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        _log.warn("A query failed: please report it", error=error)
        return problem(500, "the worker's log says where it failed")
