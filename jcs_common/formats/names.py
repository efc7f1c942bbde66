"""What may be a name."""

import re
import unicodedata

from jcs_common.errors import shown


def normalise(name: str) -> str:
    """One spelling for text that looks the same: systems differ in how they store accents."""
    return unicodedata.normalize("NFC", name)


def is_number(text: str) -> bool:
    """Whether the text is a number that the database can hold as an id."""
    return text.isascii() and text.isdecimal() and len(text) < 19


def check_name(name: str, max_length: int) -> str:
    name = normalise(name)
    if len(name) > max_length:
        raise ValueError(f"A name is limited to {max_length} characters; this one has {len(name):,}.")
    if not name.strip():
        raise ValueError("A name cannot be empty.")
    if name != name.strip():
        flaw = "start or end with a space"
    elif "/" in name or ":" in name:
        flaw = "contain '/' or ':'"
    elif any(map(_is_control, name)):
        flaw = "contain a control character"
    elif name[0] in ".-":
        flaw = "start with '.' or '-'"
    elif name.isdigit():
        flaw = "be all digits"
    else:
        return name
    raise ValueError(f"A name cannot {flaw}: {shown(name)}.")


def as_name(text: str, fallback: str, max_length: int) -> str:
    """The nearest thing to `text` that `check_name` takes."""
    name = "".join("-" if char in "/:" or _is_control(char) else char for char in normalise(text.strip()))
    name = re.sub(r"^[\s.-]+", "", name)[:max_length].rstrip()
    return f"{fallback}-{name}"[:max_length] if name.isdigit() else name or fallback


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")


def check_input_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{shown(name)} cannot be part of a variable's name. Use A to Z, digits, '_' and '-'.")
    return name


def check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{shown(name)} is not a variable name: use A to Z, digits and '_', with no digit first.")
    return name


def with_suffix(name: str, suffix: str, max_length: int) -> str:
    return name[: max(max_length - len(suffix), 1)] + suffix


def is_path(reference: str) -> bool:
    """Whether an input is a path. No package's name could be mistaken for one."""
    return reference.startswith(".") or "/" in reference or bool(re.match(r"[A-Za-z]:\\", reference))
