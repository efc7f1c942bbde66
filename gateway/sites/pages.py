"""The one plain page with which the gateway itself answers a browser."""

from html import escape

from aiohttp import web

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark"><title>JCS</title>{head}
<body style="font: 1.1rem/1.5 system-ui; max-width: 36rem; margin: 20vh auto; padding: 1rem"><p>{text}</p>{link}
"""


def html(text: str, *, refresh: str = "", onward: str = "") -> str:
    head = f'<meta http-equiv="refresh" content="{escape(refresh)}">' if refresh else ""
    link = f'<p><a href="{escape(onward)}">Continue</a></p>' if onward else ""
    return _PAGE.format(head=head, text=escape(text), link=link)


def page(status: int, text: str, *, refresh: str = "", onward: str = "") -> web.Response:
    body = html(text, refresh=refresh, onward=onward).encode(errors="replace")
    return web.Response(status=status, body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)
