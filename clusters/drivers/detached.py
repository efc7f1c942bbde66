"""Attempts as detached processes on the machine that the driver's shell reaches."""

import secrets
import shlex
from collections.abc import Mapping, Sequence

from clusters.drivers.base import Driver, Launch, LogChunk, Observation, Ref, Status
from clusters.drivers.wrapper import parse_reports, script, wrapper_body, wrapper_header
from clusters.errors import ClusterError, OutcomeUnknown, ScriptFailed
from clusters.workdir import REMOVE_FUNCTION

CLEANUP_TIMEOUT = 3600

# Each submit writes a file of its own, since a rival's wrapper may be reading the last one.
# The wrapper keeps our output open until it holds the claim, so the call returns with its handle.
_START = """
start() {
    [ -L "claims/$1.0" ] && return
    file=attempts/$1/wrapper-$submit_id.sh
    if mkdir -p "attempts/$1" && printf '%s%s' "$2" "$body" >"$file"; then
        setsid sh "$file" &
    fi
}
"""


class DetachedDriver(Driver):
    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        lines = [
            f"submit_id={secrets.token_hex(4)}",
            f"body={shlex.quote(wrapper_body())}",
            _START,
            "exec 2>&1",
        ]
        for launch in launches:
            lines.append(shlex.join(["start", launch.key, wrapper_header(launch, self.workdir, self.config.wake_fifo)]))
        output = self._run(*lines)
        seen = parse_reports(output)
        seen |= self.poll([Ref(launch.key) for launch in launches if launch.key not in seen])
        errors = [line for line in output.decode(errors="replace").splitlines() if line.split(" ")[0] not in seen]
        failure = OutcomeUnknown(errors[0] if errors else "The wrapper could not take its claim.")
        found = {key: observation for key, observation in seen.items() if observation.status != Status.ABSENT}
        return {launch.key: found.get(launch.key, failure) for launch in launches}

    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        return parse_reports(self._control("poll", refs, 'echo "now $(date +%s.%N)"'))

    def cancel(self, refs: Sequence[Ref]) -> None:
        self._control("cancel", refs)

    def read_logs(self, ref: Ref, offset: int, limit: int) -> LogChunk:
        output = self._run(
            f"log={shlex.quote(self.workdir.attempt(ref.key))}/log.0",
            '[ -f "$log" ] || { echo 0; exit; }',
            'wc -c <"$log" || exit',
            f'tail -c +{offset + 1} "$log" 2>/dev/null | head -c {limit}',
        )
        size_line, _, data = output.partition(b"\n")
        size = int(size_line)
        return LogChunk(data[: max(size - offset, 0)], size)

    def list_owned(self) -> list[str]:
        return self._run("[ ! -d attempts ] || ls attempts").decode(errors="replace").splitlines()

    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, ClusterError]:
        removals = [
            f"problem=$(remove attempts/{key} 2>&1) || printf '%s %s\\n' {key} \"$problem\""
            for key in (shlex.quote(ref.key) for ref in refs)
        ]
        output = self.shell.run("\n".join([self.workdir.enter(), REMOVE_FUNCTION, *removals]), CLEANUP_TIMEOUT)
        problems = dict(line.partition(" ")[::2] for line in output.decode(errors="replace").splitlines())
        return {ref.key: ScriptFailed(problems[ref.key]) for ref in refs if ref.key in problems}

    def _control(self, function: str, refs: Sequence[Ref], *last: str) -> bytes:
        calls = [shlex.join([function, ref.key, ref.handle]) for ref in refs]
        return self._run(script("processes"), script("control"), *calls, *last) if refs else b""

    def _run(self, *lines: str) -> bytes:
        return self.shell.run("\n".join([self.workdir.enter(), *lines]))
