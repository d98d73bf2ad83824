"""Who may call a server: the API key, and the checks of the peer, `Host` and `Origin`.

A private route needs the key. Without a configured key it accepts only programs on this machine
and the server's own pages. A public route also accepts the allowed hosts and origins.
"""

import hmac
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from ..errors import InputError

KEY_VARIABLE = "SLIDEWISE_API_KEY"

_LOCAL_HOSTS = ("localhost", "testserver")  # the second is Starlette's in-process test client
_DEFAULT_PORTS = {"http": 80, "https": 443}
_FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class RequestError(Exception):
    """An HTTP request is refused with `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


class AccessPolicy:
    """A blank `api_key` means no key. "*" allows every origin, or every host."""

    def __init__(
        self,
        api_key: str | None = None,
        allowed_origins: Iterable[str] = (),
        allowed_hosts: Iterable[str] = (),
    ) -> None:
        self._api_key = (api_key or "").strip().encode(errors="surrogateescape")
        self.allowed_origins = [_normalise_origin(origin) for origin in allowed_origins]
        self.allowed_hosts = [_normalise_host(host) for host in allowed_hosts]

    @property
    def has_key(self) -> bool:
        return bool(self._api_key)

    def check_request(
        self, headers: Mapping[str, str], peer: str | None, public: bool, key: str | None = None
    ) -> None:
        """Raise RequestError unless the request may proceed. `key` is one sent in its body."""
        if self.has_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            bearer_key = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
            keys = bearer_key, (key or "").strip().encode(errors="surrogatepass")
            if any(hmac.compare_digest(each, self._api_key) for each in keys):
                return
            if not (public and (self.allowed_hosts or self.allowed_origins)):
                raise RequestError(401, "send the API key as 'Authorization: Bearer KEY'")
        hosts, origins = (self.allowed_hosts, self.allowed_origins) if public else ([], [])
        authority, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if not ("*" in hosts or _parse_hostname(authority) in hosts or _is_local(headers, peer)):
            remedy = "--allow-host" if public else KEY_VARIABLE
            raise RequestError(
                403,
                f"refused a request for Host {authority[:100]!r} from {peer}: it is not a direct "
                f"request to localhost; start the server with {remedy}",
            )
        origin_authority = origin.partition("://")[2]
        is_own_origin = origin_authority == authority or _parse_hostname(origin_authority) in hosts
        if origin and not (is_own_origin or "*" in origins or origin in origins):
            remedy = "--allow-origin" if public else KEY_VARIABLE
            raise RequestError(
                403, f"Origin {origin[:100]!r} is not allowed; start the server with {remedy}"
            )


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _is_local(headers: Mapping[str, str], peer: str | None) -> bool:
    """Whether a request came from this machine, through no proxy and no rebound DNS name."""
    hostname = _parse_hostname(headers.get("host", "localhost"))
    return (
        (hostname in _LOCAL_HOSTS or is_loopback(hostname))
        and (peer in (None, "", "testclient") or is_loopback(peer or ""))  # None: a Unix socket
        and not any(name in headers for name in _FORWARDING_HEADERS)
    )


def _parse_hostname(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _normalise_host(host: str) -> str:
    """The name as a `Host` header spells it, without a scheme, port or path."""
    hostname = _parse_hostname(host.strip().rpartition("://")[2])
    try:
        if hostname and (hostname == "*" or "*" not in hostname):
            return hostname.encode("idna").decode()
    except UnicodeError:
        pass
    raise InputError(f"--allow-host expects a name such as example.com, got {host!r}")


def _normalise_origin(origin: str) -> str:
    """The origin as a browser sends it: lower case, with no path and no default port."""
    if origin == "*":
        return origin
    try:
        parts = urlsplit(origin.strip())
        hostname, port = _normalise_host(parts.netloc), parts.port
        suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    except KeyError, ValueError:
        raise InputError(
            f"--allow-origin expects a scheme and host such as https://example.com, got {origin!r}"
        ) from None
    return f"{parts.scheme}://{f'[{hostname}]' if ':' in hostname else hostname}{suffix}"
