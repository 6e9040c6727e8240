"""Who may see pages and act."""

import hmac
import re
import time

from starlette.requests import Request
from starlette.responses import Response

from localworld.client.transports.http import check_token
from localworld.client.transports.interface import PATIENCE_SECONDS, AsyncTransport

LINK_SECONDS = 3600
SESSION_SECONDS = 30 * 86400
_COOKIE_PREFIX = "localworld_ui_"
_PASS = re.compile(r"(?P<expiry>[0-9]{1,12})\.(?P<id>[0-9a-f]*)\.(?P<signature>[0-9a-f]{32})")


class Access:
    """Links and cookies hold a pass: an expiry and any session's ID, signed with the token."""

    def __init__(self, token: str) -> None:
        self._token = check_token(token)

    def _signature(self, text: str, key: str | None = None) -> str:
        secret = self._token if key is None else key
        return hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()[:32]

    def _issue(self, purpose: str, seconds: int, id: str = "") -> str:
        expiry = int(time.time()) + seconds
        return f"{expiry}.{id}.{self._signature(f'{purpose} {expiry} {id}')}"

    def _honoured(self, purpose: str, given: str) -> re.Match[str] | None:
        found = _PASS.fullmatch(given)
        if not found or int(found["expiry"]) < time.time():
            return None
        signature = self._signature(f"{purpose} {found['expiry']} {found['id']}")
        return found if hmac.compare_digest(found["signature"], signature) else None

    def link(self, origin: str) -> str:
        """A sign-in link. It goes into logs, so it expires and does not hold the token."""
        return f"{origin}/sign-in?key={self._issue('link', LINK_SECONDS)}"

    def is_link(self, key: str) -> bool:
        return self._honoured("link", key) is not None

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(self._signature("token", given), self._signature("token"))

    def _cookie(self, request: Request) -> str:
        """Browsers share cookies among a host's ports, so the name tells Worlds apart."""
        return _COOKIE_PREFIX + self._signature(f"name {request.headers.get('host')}")[:12]

    def _session(self, request: Request) -> re.Match[str] | None:
        return self._honoured("session", request.cookies.get(self._cookie(request), ""))

    async def is_signed_in(self, request: Request, world: AsyncTransport) -> bool:
        if (session := self._session(request)) is None:
            return False
        stored = await world.call("sessions.get", {"id": session["id"]}, PATIENCE_SECONDS)
        return not stored["ended"]

    async def sign_in(self, request: Request, response: Response, world: AsyncTransport) -> None:
        id = (await world.call("sessions.begin", {}, PATIENCE_SECONDS))["id"]
        self._set(request, response, self._issue("session", SESSION_SECONDS, id), SESSION_SECONDS)

    async def sign_out(self, request: Request, response: Response, world: AsyncTransport) -> None:
        """If the World cannot record it, the browser keeps its cookie, and can try again."""
        if session := self._session(request):
            ending = {"id": session["id"], "expires_at": int(session["expiry"])}
            await world.call("sessions.end", ending, PATIENCE_SECONDS)
        self._set(request, response, "", 0)

    def _set(self, request: Request, response: Response, value: str, seconds: int) -> None:
        response.set_cookie(
            self._cookie(request),
            value,
            max_age=seconds,
            path=None,  # the browser then takes the UI's root, which a proxy may hide from us
            secure=_scheme(request) == "https",
            httponly=True,
            samesite="lax",
        )


def _scheme(request: Request) -> str:
    """A page of another origin cannot add this header, so it needs no trusted proxy."""
    forwarded = request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower()
    return forwarded or str(request.scope["scheme"])


def own_origin(request: Request) -> str:
    scheme, host = _scheme(request), request.headers.get("host", "").lower()
    return f"{scheme}://{host.removesuffix(':443' if scheme == 'https' else ':80')}"


def without_sessions(headers: list[tuple[str, str]]) -> list[list[str]]:
    """The headers without the cookie of this World's UI, or of any other's on the host."""
    kept = []
    for name, value in headers:
        if name == "cookie" and _COOKIE_PREFIX in value:
            cookies = map(str.strip, value.split(";"))
            value = "; ".join(one for one in cookies if not one.startswith(_COOKIE_PREFIX))
            if not value:
                continue
        kept.append([name, value])
    return kept
