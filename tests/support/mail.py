"""A real SMTP server, on loopback."""

import email
import email.policy

from aiosmtpd.controller import Controller

from tests.support.system import free_port


class MailServer:
    """It is down until `start`."""

    def __init__(self, **options):
        self.mails, self.refusals, self.port = [], {}, free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", **options)
        self._is_up = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._is_up:
            self._controller.stop()

    def start(self):
        self._controller.start()
        self._is_up = True
        return self

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(
            email.message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=email.policy.default)
        )
        return "250 OK"
