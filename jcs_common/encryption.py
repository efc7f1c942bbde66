"""Secrets at rest. The first key encrypts and any decrypts, so that keys can be changed."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.db import models

from jcs_common.errors import ServiceUnavailable


class CannotDecrypt(ServiceUnavailable):
    default_code = "cannot_decrypt"


class EncryptedText(models.TextField[str, str]):
    """Holds what `encrypt` gave, or nothing. A change of key finds such columns by this type."""


def encrypt(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    try:
        return _cipher().decrypt(token).decode()
    except InvalidToken:
        raise CannotDecrypt(
            "A stored secret cannot be decrypted. Give this machine the JCS_ENCRYPTION_KEY that it was stored under,"
            " or set the secret again."
        ) from None


def current_keys() -> list[str]:
    """The file is read each time, so that running processes follow a change of key."""
    keys, file = settings.JCS_ENCRYPTION_KEYS, settings.JCS_ENCRYPTION_KEY_FILE
    return list(keys if keys or not file else file.read_text().split())


def _cipher() -> MultiFernet:
    keys = (base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()) for key in current_keys())
    return MultiFernet(map(Fernet, keys))
