"""One resumable HTTP download."""

import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock

from benchmark_builder.console import log, progress
from benchmark_builder.errors import CvbError

_PAUSES = (1, 2, 4)  # seconds before each new try; a try that brings bytes starts the count again
_TIMEOUT = 30
_CHUNK = 1 << 16
_BUSY = {408, 429, 500, 502, 503, 504}


def download(url: str, target: Path, is_intact: Callable[[Path], bool] | None = None) -> None:
    """Fetch `url`. The target exists only once it is whole, and a later call continues a broken one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    part, version, lock = (target.with_name(f".{target.name}.{suffix}") for suffix in ("part", "version", "lock"))
    with FileLock(lock):
        failures, most = 0, _size(part)
        while not target.exists():
            try:
                _fetch(url, part, version, target.name)
                version.unlink(missing_ok=True)
                if is_intact and not is_intact(part):
                    part.unlink()
                    raise CvbError(f"{url} does not have the checksum that it should, and was thrown away.")
                part.replace(target)
            except requests.RequestException as error:
                failures, most = (0, _size(part)) if _size(part) > most else (failures, most)
                status = None if error.response is None else error.response.status_code
                reason = f"HTTP {status}" if status else "the connection failed"
                if failures == len(_PAUSES) or (status and status not in _BUSY):
                    raise CvbError(f"Could not download {url}: {reason}.") from error
                log.info(f"{target.name}: {reason}; trying again.")
                time.sleep(_PAUSES[failures])
                failures += 1


def _fetch(url: str, part: Path, version: Path, label: str) -> None:
    headers = {"Accept-Encoding": "identity"}  # ranges count the bytes on the wire
    held = _size(part)
    if held and _size(version):
        headers |= {"Range": f"bytes={held}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        served = response.headers.get("Content-Range", "")
        if "Range" in headers and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if served == f"bytes */{held}":
                return
            part.unlink()
            raise requests.ConnectionError
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            held = 0
            part.write_bytes(b"")
            version.write_text(_version_of(response))
        elif not served.startswith(f"bytes {held}-"):
            part.unlink(missing_ok=True)
            raise requests.ConnectionError
        length = served.rpartition("/")[2] or response.headers.get("Content-Length", "")
        total = int(length) if length.isdigit() else None
        with part.open("ab") as file, progress(label, "B", total=total, initial=held, unit_scale=True) as bar:
            for chunk in response.iter_content(_CHUNK):
                bar.update(file.write(chunk))
        if total is not None and _size(part) < total:
            raise requests.ConnectionError


def _version_of(response: requests.Response) -> str:
    """What If-Range needs in order to continue this very file. A weak ETag will not do."""
    etag = response.headers.get("ETag", "")
    return etag if etag.startswith('"') else response.headers.get("Last-Modified", "")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
