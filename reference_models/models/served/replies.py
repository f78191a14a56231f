"""What comes of a request, a reply or a failure, and the file that keeps the replies of unfinished work."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

Outcome = Literal["complete", "cut", "empty", "refused"]


class Reply(msgspec.Struct, frozen=True):
    """A reply is what the model has said to one request. It is scored, and never asked for again."""

    text: str
    outcome: Outcome
    model: str  # as the server names it, often with its version
    server: str  # a digest of the server's URL


@dataclass(frozen=True)
class Failure:
    """A failure is a request that has brought no reply of the model, even after its retries. It is never scored."""

    cause: str
    remedy: str
    is_general: bool = False  # whether every other request would fail too


class ReplyFile:
    """This file grows by one line for each reply, as soon as the reply has arrived. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def read(self) -> dict[int, Reply]:
        """Return the replies by the number of their question. A line that a crash has torn is passed over."""
        replies: dict[int, Reply] = {}
        if self._path.exists():
            decoder = msgspec.json.Decoder(tuple[int, Reply])
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):
                    number, reply = decoder.decode(line)
                    replies[number] = reply
        return replies

    def add(self, number: int, reply: Reply) -> None:
        """Append a reply. Its line break comes first, so that it never continues a torn line."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode([number, reply]))
