"""A real SMTP server on loopback, which keeps what it receives."""

import email
import email.policy
import re
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.support.waiting import free_port, wait_for

SENDER = "Challenges <noreply@example.org>"


class Inbox:
    def __init__(self):
        self.port, self.messages, self.raw = free_port(), [], []
        self.refusals = {}
        """By address, the answer that a mail to it gets."""

    @property
    def settings(self):
        """The site also needs its public address."""
        return {"smtp_host": "127.0.0.1", "smtp_port": self.port, "smtp_security": "none", "mail_from": SENDER}

    @property
    def env(self):
        return {f"FIDOPT_{name.upper()}": str(value) for name, value in self.settings.items()}

    @contextmanager
    def serving(self, **options):
        controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=30, **options)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()

    def to(self, address, subject=""):
        return [each for each in self.messages if each["X-Recipients"] == address and subject in each["Subject"]]

    def wait(self, address, subject=""):
        """The newest such mail, once there is one."""
        return wait_for(lambda: self.to(address, subject), f"a mail to {address} about {subject!r}")[-1]

    @property
    def everything(self):
        """Every header and text, decoded."""
        return "\n".join(f"{list(map(str, each.values()))}\n{each.get_content()}" for each in self.messages)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message["X-Recipients"] = ", ".join(envelope.rcpt_tos)
        self.raw.append(envelope.content)
        self.messages.append(message)
        return "250 OK"


def link_in(message):
    return re.search(r"https?://\S+", message.get_content())[0]
