"""Finds shell scripts with Windows' line endings in an upload, which a cluster's shell cannot run."""

from jcs_client.errors import local_errors
from jcs_client.folders import LocalPackage
from jcs_common.errors import shown
from jcs_common.formats.entries import Entry, Kind


def describe(local: LocalPackage, input_name: str) -> str | None:
    """The warning's message, if there is cause for one."""
    if not (found := [entry.path for entry in local.manifest if _is_crlf_script(local, entry)]):
        return None
    more = f" and {len(found) - 1:,} more" if found[1:] else ""
    return (
        f"The input {input_name} holds scripts with CRLF line endings, on which a shell fails: {shown(found[0])}{more}."
        " Save them with LF. The line `*.sh text eol=lf` in .gitattributes makes git check them out that way."
    )


def _is_crlf_script(local: LocalPackage, entry: Entry) -> bool:
    is_named_so = entry.has_content and entry.path.endswith((".sh", ".bash"))
    # Python reads either ending, and its scripts are seldom run by their own name.
    if not (is_named_so or (entry.kind == Kind.EXECUTABLE and not entry.path.endswith(".py"))):
        return False
    with local_errors(), open(f"{local.root}/{entry.path}", "rb") as file:
        line = file.readline(1024)
    return line.endswith(b"\r\n") and (is_named_so or line.startswith(b"#!"))
