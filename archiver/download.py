"""Following a link, to allowed hosts only and within limits. An error names at most the host of a link."""

import asyncio
import ipaddress
import socket
from typing import Any

import aiohttp
from yarl import URL

from fiscalstream import limits
from fiscalstream.settings import MIB

PER_HOST = 32  # connections
_CONNECT_SECONDS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_REFUSALS = {403: "forbidden", 404: "not_found", 410: "gone"}
_LONGEST_PAUSE_SECONDS = 60
_GLOBAL_IPV6 = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")


class DownloadError(Exception):
    def __init__(self, why: str, detail: str = "", pause: float = 0) -> None:
        self.why = why
        self.detail = detail  # for the log
        self.pause = pause  # seconds for which the host is to be left alone


class Downloader:
    """`hosts` is ARCHIVE_HOSTS. The options are those of aiohttp's TCPConnector."""

    def __init__(self, hosts: str, **options: Any) -> None:
        self.hosts = frozenset(hosts.split(","))
        self._listed = _session(**options)
        # Addresses are tried in turn, since a race between them would swallow the refusal.
        self._public = _session(socket_factory=_public_socket, happy_eyeballs_delay=None, **options)

    def host_of(self, link: str) -> str | None:
        """The entry of ARCHIVE_HOSTS that allows the link, if any."""
        try:
            return self._entry(_parsed(link))
        except ValueError:
            return None

    def _entry(self, url: URL) -> str | None:
        host = (url.host_subcomponent or "").lower()
        if url.scheme == "https" and url.port == 443 and host in self.hosts:
            return host
        entry = f"{host}:{url.port}"
        return entry if url.scheme in ("http", "https") and entry in self.hosts else None

    async def get(self, link: str) -> bytes:
        """Raises DownloadError."""
        if self.host_of(link) is None:
            raise DownloadError("host_not_allowed", f"the link leads to {_origin(link)}")
        try:
            async with asyncio.timeout(limits.DOWNLOAD_SECONDS):
                return await self._follow(_parsed(link))
        except (aiohttp.ClientError, OSError, ValueError) as error:  # their text quotes the link
            raise DownloadError("unreachable", type(error).__name__) from None

    async def _follow(self, url: URL) -> bytes:
        for _ in range(1 + limits.DOWNLOAD_REDIRECTS):
            is_listed = self._entry(url) is not None
            if not is_listed and url.scheme != "https":
                raise DownloadError("host_not_allowed", f"a redirect leads to {_origin(str(url))}")
            async with (self._listed if is_listed else self._public).get(url, allow_redirects=False) as answer:
                if answer.status == 200:
                    return await _body(answer)
                if answer.status not in _REDIRECTS or "Location" not in answer.headers:
                    why = _REFUSALS.get(answer.status, "unreachable")
                    raise DownloadError(why, f"HTTP {answer.status}", _pause(answer))
                await _body(answer)  # or the connection could not be used again
                url = url.join(_parsed(answer.headers["Location"]))
        raise DownloadError("unreachable", f"more than {limits.DOWNLOAD_REDIRECTS} redirects")

    async def aclose(self) -> None:
        await self._listed.close()
        await self._public.close()


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast
    carried = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
    return is_public(str(carried)) if carried else ip in _GLOBAL_IPV6 and ip.is_global


def _public_socket(found: aiohttp.AddrInfoType) -> socket.socket:
    """Sees the very address that is about to be connected to, so a name cannot resolve to another afterwards."""
    family, kind, protocol, _, address = found
    if not is_public(address[0]):
        raise DownloadError(
            "host_not_allowed", f"a redirect leads to {address[0]} port {address[1]}, which is not public"
        )
    return socket.socket(family, kind, protocol)


def _session(**options: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=PER_HOST, **options),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        headers={"User-Agent": "fiscalstream"},
    )


def _parsed(link: str) -> URL:
    """A link may be signed, so one that is encoded already is sent exactly as it is."""
    return URL(link, encoded=link.isascii() and " " not in link)


def _origin(link: str) -> str:
    """Scheme, host and port, so that the operator can tell what ARCHIVE_HOSTS lacks."""
    try:
        return str(URL(link).origin())
    except ValueError:
        return "no host"


async def _body(answer: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    async for chunk in answer.content.iter_any():
        size += len(chunk)
        if max(size, answer.content_length or 0) > limits.DOWNLOAD_BYTES:
            raise DownloadError("too_large", f"more than {limits.DOWNLOAD_BYTES // MIB} MiB")
        chunks.append(chunk)
    return b"".join(chunks)


def _pause(answer: aiohttp.ClientResponse) -> float:
    if answer.status != 429:
        return 0
    asked = answer.headers.get("Retry-After", "")
    return min(float(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else 1
