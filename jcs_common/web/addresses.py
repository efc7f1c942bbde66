from django.conf import settings
from django.http import HttpRequest


def public_url(request: HttpRequest, path: str) -> str:
    """The address of a page as people reach it, which behind a proxy is not the request's."""
    return settings.JCS_PUBLIC_URL + path if settings.JCS_PUBLIC_URL else request.build_absolute_uri(path)
