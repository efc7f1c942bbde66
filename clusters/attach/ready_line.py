from clusters.attach.base import CannotAttach, Stream
from jcs_common.formats.streams import Kind

_LONGEST = 4096


class AfterReadyLine(Stream):
    """The stream of a script that prints one line when it is ready, or else fails and says why."""

    def __init__(self, inner: Stream, line: bytes, rest: bytes) -> None:
        self._inner, self.line, self._rest = inner, line, rest

    @classmethod
    async def of(cls, inner: Stream) -> "AfterReadyLine":
        said = {Kind.OUTPUT: b"", Kind.ERRORS: b""}
        while b"\n" not in said[Kind.OUTPUT]:
            kind, data = await inner.receive()
            if kind not in said or len(said[kind]) > _LONGEST:
                raise CannotAttach(said[Kind.ERRORS].decode(errors="replace").strip() or "The job has ended.")
            said[kind] += data
        return cls(inner, *said[Kind.OUTPUT].split(b"\n", 1))

    async def send(self, kind: Kind, data: bytes = b"") -> None:
        await self._inner.send(kind, data)

    async def receive(self) -> tuple[Kind, bytes]:
        rest, self._rest = self._rest, b""
        return (Kind.OUTPUT, rest) if rest else await self._inner.receive()
