import html
import re
from html.parser import HTMLParser

from django.contrib.auth.models import User
from django.test import Client

from console.links import page_of
from tests.integration.web.helpers import text_of


def logged_in(name):
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get_or_create(username=name)[0])
    return client


def act(browser, page, action, *ids, **fields):
    """From a list, and confirmed."""
    form = {"action": action, "_selected_action": ids, "confirmed": 1, **fields}
    return text_of(browser.post(f"/admin/{page}/", form, follow=True))


def buttons(browser, row):
    return re.findall(r'formaction="[^"]*/do/(\w+)/"', browser.get(page_of(row)).text)


class _Form(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self._open = {}, None

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        if tag == "option" and (self._open not in self.values or "selected" in found):
            self.values[self._open] = found["value"]
        elif tag in ("select", "textarea"):
            self._open = found["name"]
        elif tag == "input" and "name" in found and (found.get("type") != "checkbox" or "checked" in found):
            self.values[found["name"]] = found.get("value", "on" if "checked" in found else "")


def as_shown(response):
    """What a browser would send for the page's form."""
    form = _Form()
    form.feed(response.text)
    areas = re.findall(r'<textarea name="([^"]+)".*?>\n?(.*?)</textarea>', response.text, re.DOTALL)
    return form.values | {name: html.unescape(text).replace("\n", "\r\n") for name, text in areas}
