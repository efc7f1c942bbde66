"""Redis, which holds nothing that matters: every caller goes on without it."""

from functools import cache
from typing import Any

import redis
from django.conf import settings
from kombu.exceptions import KombuError
from redis.backoff import NoBackoff
from redis.retry import Retry

BROKER_DOWN = (redis.RedisError, KombuError, OSError)
BROKER_TIMEOUT = 1


@cache
def broker() -> redis.Redis:
    options: dict[str, Any] = {"socket_timeout": BROKER_TIMEOUT, "socket_connect_timeout": BROKER_TIMEOUT}
    # One retry, for a connection that died while idle. A timeout is not retried.
    retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
    client: redis.Redis = redis.Redis.from_url(settings.REDIS_URL, retry=retry, **options)
    return client
