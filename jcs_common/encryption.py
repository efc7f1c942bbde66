"""Secrets at rest. The first key encrypts and any decrypts, so that keys can be changed."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings

from jcs_common.errors import ServiceUnavailable


class CannotDecrypt(ServiceUnavailable):
    default_code = "cannot_decrypt"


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


def _cipher() -> MultiFernet:
    keys = (base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()) for key in settings.JCS_ENCRYPTION_KEYS)
    return MultiFernet(map(Fernet, keys))
