"""The console as an application under /console/: its headers, its sign-in guard and its error pages."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.logs import RateLimitedLog
from streams.web.api.context import WORKER
from streams.web.console import forms, language, session
from streams.web.console.addresses import ROOT, redirect, url
from streams.web.console.fields import wrong_in
from streams.web.console.pages import actions, document, lists, month, overview, search, sign_in
from streams.web.console.rendering import render
from streams.web.console.throttle import THROTTLE, Throttle

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PUBLIC = ("static", "language", "sign_in", "sign_out")
_log = RateLimitedLog()


def mount(server: web.Application) -> None:
    console = web.Application(middlewares=[_as_pages, forms.from_this_site, _behind_sign_in])
    console[THROTTLE] = Throttle()
    for module in (sign_in, language, overview, search, document, month, lists, actions):
        console.add_routes(module.routes)
    console.router.add_static("/static", Path(__file__).with_name("static"), name="static")
    console.on_response_prepare.append(_add_headers)
    server.add_routes(web.get(path, _to_overview) for path in ("/", ROOT.rstrip("/")))
    server.add_subapp(ROOT, console)


async def _to_overview(_: web.Request) -> web.Response:
    return redirect(ROOT)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def _behind_sign_in(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every route needs a session unless its name is in `_PUBLIC`."""
    if request.match_info.route.name in _PUBLIC:
        return await handler(request)
    if caller := await session.caller_of(request):
        response = await request.config_dict[WORKER].gate.run(caller, request, handler)
        if response is not None:
            return response
    comes_back = request.method == "GET" and request.raw_path != ROOT
    return redirect(url("sign-in", next=comes_back and request.raw_path))


@web.middleware
async def _as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except forms.ForeignFormError:
        return render(request, "trouble", status=403, trouble="foreign_form", detail=None)
    except forms.ReaderOnlyError:
        return render(request, "trouble", status=403, trouble="reader_only", detail=None)
    except BadRequestError as error:
        # A page with filters has a named route, and its template has that name.
        if (name := request.match_info.route.name) and (wrong := wrong_in(error)):
            return render(request, name.partition(".")[0], status=400, wrong=wrong)
        return render(request, "trouble", status=400, trouble="bad_request", detail=str(error))
    except TryAgainError as error:
        response = render(request, "trouble", status=503, trouble="recovering", detail=str(error))
        response.headers["Retry-After"] = "5"
        if request.method == "GET":
            response.headers["Refresh"] = "5"
        return response
    except NeedsOperatorError as error:
        _log.warn("A page of the console needs an operator", cause=str(error))
        return render(request, "trouble", status=500, trouble="failed", detail=str(error))
    except web.HTTPError as error:
        trouble = "too_large" if error.status == 413 else "no_page"
        return render(request, "trouble", status=error.status, trouble=trouble, detail=None)
    except ConnectionError:
        raise
    except Exception as error:
        _log.warn("A page of the console failed: please report it", error=error)
        return render(request, "trouble", status=500, trouble="failed", detail=None)
