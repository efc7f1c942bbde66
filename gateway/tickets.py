"""What the API has allowed a user to do in a job, signed for the gateway. A ticket is worthless without a token."""

from dataclasses import asdict, dataclass, field

from django.core import signing

from clusters.attach.base import CannotAttach

_SALT = "jcs.sessions"
_FRESH_FOR = 300  # Seconds, for a command. One `jcs forward` uses its ticket for as long as the attempt runs.


@dataclass(frozen=True)
class Ticket:
    user: int
    project: str
    attempt: int
    rank: int
    command: list[str] = field(default_factory=list)
    port: int | None = None

    def signed(self) -> str:
        return signing.dumps(asdict(self), salt=_SALT, compress=True)

    @classmethod
    def read(cls, signed: str) -> "Ticket":
        try:
            ticket = cls(**signing.loads(signed, salt=_SALT))
            return ticket if ticket.port else cls(**signing.loads(signed, salt=_SALT, max_age=_FRESH_FOR))
        except signing.BadSignature:
            raise CannotAttach("The session's ticket has expired, or is not one of this server's.") from None
