"""Limits on how often passwords may be wrong, and on how many requests a user may make."""

import unicodedata
from typing import Any

from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.http import HttpRequest
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from jcs_common.errors import Throttled
from jcs_common.runtime import counters

LOGIN_WINDOW = 300
_WIDER = 10  # The per-user and per-address limits are this many times the limit for one user at one address.


class ThrottledBackend(ModelBackend):
    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **kwargs: Any
    ) -> User | None:
        name = unicodedata.normalize("NFKC", username or "")
        address, most = request.META.get("REMOTE_ADDR") if request else "", settings.JCS_LIMITS.failed_logins
        limits = {f"login {address} {name}": most, f"user {name}": most * _WIDER, f"address {address}": most * _WIDER}
        # Count the login as failed before checking it, so that concurrent guesses cannot exceed the limit.
        counts = counters.add(list(limits), 1, LOGIN_WINDOW)
        waits = [
            count.seconds_left for count, limit in zip(counts, limits.values(), strict=True) if count.value > limit
        ]
        user = None if waits or "\0" in name else super().authenticate(request, name, password, **kwargs)
        if waits or user:
            counters.add(list(limits), -1, LOGIN_WINDOW)
        if waits:
            raise Throttled("Too many logins have failed.", max(waits))
        return user


class RequestsPerUser(BaseThrottle):
    def allow_request(self, request: Request, view: Any) -> bool:
        if request.user.is_authenticated:
            (count,) = counters.add([f"requests {request.user.pk}"], 1, 60)
            if count.value > (limit := settings.JCS_LIMITS.requests_per_minute):
                raise Throttled(f"A user is limited to {limit:,} requests a minute.", count.seconds_left)
        return True
