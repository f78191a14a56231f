"""One resumable HTTP download."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from zipfile import is_zipfile

import requests
from filelock import FileLock

from benchmark_builder.console import log, progress
from benchmark_builder.errors import CvbError
from benchmark_builder.limits import check_size

_PAUSES = (1, 2, 4)  # seconds before each new try; a try that brings bytes starts the count again
_MAX_PAUSE = 120  # seconds; caps a server's Retry-After
_TIMEOUT = 30
_CHUNK = 1 << 16
_REFUSED = {401, 403, 404}
_WEB_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|head|body|meta|script|title|\?xml|!--)", re.IGNORECASE)
_BUSY = {408, 429, 500, 502, 503, 504}


def download(
    url: str,
    target: Path,
    is_intact: Callable[[Path], bool] | None = None,
    max_bytes: int = sys.maxsize,
    headers: Mapping[str, str] | None = None,
    if_refused: str = "",
) -> None:
    """Fetch up to `max_bytes`. The target exists only once it is whole, and a later call resumes a broken download.

    `if_refused` is added to the error if the server refuses or lacks the file.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    part, version, lock = (target.with_name(f".{target.name}.{suffix}") for suffix in ("part", "version", "lock"))
    with FileLock(lock):
        failures, furthest = 0, _size(part)
        while not target.exists():
            try:
                _fetch(url, part, version, target.name, max_bytes, dict(headers or {}))
                _refuse_other_content(url, part, target)
                if is_intact and not is_intact(part):
                    raise CvbError(f"{url} does not have the checksum that it should, and was thrown away.")
                part.replace(target)
                version.unlink(missing_ok=True)
            except CvbError:
                part.unlink(missing_ok=True)
                raise
            except requests.RequestException as error:
                failures, furthest = (0, _size(part)) if _size(part) > furthest else (failures, furthest)
                reason, passing = _diagnose(error)
                if failures == len(_PAUSES) or not passing:
                    is_refused = error.response is not None and error.response.status_code in _REFUSED
                    raise CvbError(f"Could not download {url}: {reason}.{if_refused * is_refused}") from error
                log.info(f"{target.name}: {reason}; trying again.")
                time.sleep(max(_PAUSES[failures], _asked_pause(error.response)))
                failures += 1


def _fetch(url: str, part: Path, version: Path, label: str, max_bytes: int, headers: dict[str, str]) -> None:
    """One request, which appends to the file `part`. The file `version` keeps the ETag or date needed to resume."""
    headers |= {"Accept-Encoding": "identity"}  # ranges count the bytes on the wire
    held = _size(part)
    if held and _size(version):
        headers |= {"Range": f"bytes={held}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        status, served = response.status_code, response.headers.get("Content-Range", "")
        if status == HTTPStatus.OK:
            held, length = 0, "" if _is_encoded(response) else response.headers.get("Content-Length", "")
            part.write_bytes(b"")
            version.write_text(_version_of(response))
        elif "Range" not in headers or status not in (206, 416):
            raise requests.HTTPError(response=response)
        elif served == f"bytes */{held}":
            return
        elif served.startswith(f"bytes {held}-") and _version_of(response) == headers["If-Range"]:
            length = served.rpartition("/")[2]
        else:  # also from a server that ignores If-Range, and sends a part of a newer file
            part.unlink()
            raise requests.ConnectionError
        total = int(length) if length.isdecimal() else None
        with part.open("ab") as file, progress(label, "B", total=total, initial=held, unit_scale=True) as bar:
            for chunk in response.iter_content(_CHUNK):
                bar.update(file.write(chunk))
                check_size(url, total or file.tell(), max_bytes)
        if total is not None and _size(part) < total:
            raise requests.ConnectionError


def _refuse_other_content(url: str, part: Path, target: Path) -> None:
    """A proxy, a login or a moved site may answer with a page of its own, and call that a success."""
    with part.open("rb") as file:
        is_page = _WEB_PAGE.match(file.read(1024))
    if is_page:
        raise CvbError(
            f"{url} gave a web page, and not {target.name}: perhaps a login, a proxy's notice or a moved site. "
            "Nothing was kept. Open the address in a browser to see."
        )
    if target.suffix == ".zip" and not is_zipfile(part):
        raise CvbError(f"{url} gave {_size(part):,} bytes that are no zip file. Nothing was kept.")


def _diagnose(error: requests.RequestException) -> tuple[str, bool]:
    """The reason for a failed request, for a message, and whether a retry may help."""
    if isinstance(error, requests.TooManyRedirects):
        return "it redirects without end", False
    if error.response is not None:
        return f"HTTP {error.response.status_code}", error.response.status_code in _BUSY
    if isinstance(error, ValueError):
        return "this is no http or https address", False
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted. REQUESTS_CA_BUNDLE can name your own authorities", False
    return "the connection failed", True


def _asked_pause(response: requests.Response | None) -> int:
    seconds = "" if response is None else response.headers.get("Retry-After", "")
    return min(int(seconds), _MAX_PAUSE) if seconds.isdecimal() else 0


def _version_of(response: requests.Response) -> str:
    """What If-Range needs in order to continue this very file. A weak ETag will not do, nor a compressed body."""
    etag = response.headers.get("ETag", "")
    return "" if _is_encoded(response) else etag if etag.startswith('"') else response.headers.get("Last-Modified", "")


def _is_encoded(response: requests.Response) -> bool:
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
