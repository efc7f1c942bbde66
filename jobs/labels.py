import hashlib
import json


def label_digest(key: str, value: str) -> int:
    """It is stored, so it never changes."""
    return int.from_bytes(hashlib.sha256(json.dumps([key, value]).encode()).digest()[:8], signed=True)
