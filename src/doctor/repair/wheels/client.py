"""Reads from indexes and file servers, with the certificates, proxies and logins that uv was given."""

import html
import os
import re
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from netrc import NetrcParseError
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import httpx2 as httpx

from doctor.model.errors import DoctorError
from doctor.repair.wheels.indexes import index_settings, system_bundle

CONNECTIONS = 16
_SECONDS = 30
# Between tries.
_PAUSES = (0, 0.6, 1.2)
_TRY_AGAIN = (429, 502, 503, 504)


class UnreadableError(DoctorError):
    """A wheel cannot be read. The message says why."""


class Client:
    def __init__(self, indexes: Iterable[tuple[str, str]] = ()) -> None:
        """`indexes` are a project's own, each with its name."""
        variables = index_settings().variables
        self._variables, self._client, self._netrc = variables, cache(self._new_client), None
        with suppress(OSError, NetrcParseError):
            self._netrc = httpx.NetRCAuth(os.environ.get("NETRC"))
        hosts = variables.get("UV_INSECURE_HOST", "").split()
        self._insecure = {urlsplit(f"//{host.rpartition('//')[2]}").hostname for host in hosts}
        named = " ".join(
            value for name, value in variables.items() if re.fullmatch(r"UV_\w*INDEX(_URL)?", name)
        )
        own = re.findall(r"(?:([\w-]+)=)?(http\S+)", named)
        self._logins = dict(filter(None, (_login(name, url, variables) for name, url in (*own, *indexes))))
        self.read_bytes = 0

    @contextmanager
    def get(self, url: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """The answer's body is still to be read."""
        trouble = "cannot be reached"
        try:
            with closing(self._send(url, headers)) as answer:
                trouble = "closed the connection"
                yield answer
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnreadableError(f"{urlsplit(url).hostname} {trouble} ({type(error).__name__})") from None

    def _send(self, url: str, headers: Mapping[str, str]) -> httpx.Response:
        address = urlsplit(url)
        client = self._client(address.scheme, address.hostname in self._insecure)
        request = client.build_request("GET", url, headers={"Accept-Encoding": "identity", **headers})
        login = self._logins.get(address.netloc.rpartition("@")[2]) or (
            None if address.username else self._netrc
        )
        for pause in _PAUSES:
            with suppress(httpx.TransportError):
                if (answer := client.send(request, auth=login, stream=True)).status_code not in _TRY_AGAIN:
                    return answer
                answer.close()
            time.sleep(pause)
        return client.send(request, auth=login, stream=True)

    def _new_client(self, scheme: str, is_insecure: bool) -> httpx.Client:
        try:
            verify = not is_insecure and _certificates(self._variables)
            # httpx reads the process's own proxy by itself, together with NO_PROXY.
            name = f"{scheme.upper()}_PROXY"
            proxy = None if name in os.environ else self._variables.get(name)
            return httpx.Client(verify=verify, proxy=proxy, timeout=_SECONDS, follow_redirects=True)
        except (OSError, ValueError, ImportError) as error:
            raise UnreadableError(
                f"the certificates or the proxy cannot be used ({type(error).__name__})"
            ) from None

    def links(self, page: str) -> list[str]:
        """The addresses on a page, or of the files in a folder. Empty where there is no such page."""
        if not page.startswith("http"):
            return [path.absolute().as_uri() for path in local_path(page).glob("*")]
        with self.get(page, {"Accept": "text/html"}) as answer:
            # A bucket, as many wheel indexes are, answers 403 for a folder that it lacks.
            if answer.status_code not in (200, 403, 404):
                raise UnreadableError(f"{urlsplit(page).hostname} answers {answer.status_code}")
            answer.read()
            found = re.findall(r"""href=["']([^"']+)""", answer.text) if answer.is_success else []
            return [urljoin(str(answer.url), html.unescape(each)) for each in found]


def local_path(address: str) -> Path:
    return Path(unquote(urlsplit(address).path) if address.startswith("file:") else address)


def file_name(address: str) -> str:
    return unquote(urlsplit(address).path).rpartition("/")[2]


def _certificates(variables: Mapping[str, str]) -> ssl.SSLContext:
    switch = variables.get("UV_SYSTEM_CERTS") or variables.get("UV_NATIVE_TLS", "")
    of_system = system_bundle() if switch.lower() in ("1", "true", "yes", "on") else None
    bundle = variables.get("SSL_CERT_FILE") or of_system
    context = ssl.create_default_context(cafile=bundle) if bundle else httpx.create_ssl_context()
    if own := variables.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(own)
    return context


def _login(name: str, url: str, variables: Mapping[str, str]) -> tuple[str, tuple[str, str]] | None:
    address, prefix = urlsplit(url), f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_"
    user = variables.get(f"{prefix}USERNAME") or unquote(address.username or "")
    password = variables.get(f"{prefix}PASSWORD") or unquote(address.password or "")
    return (address.netloc.rpartition("@")[2], (user, password)) if user or password else None
