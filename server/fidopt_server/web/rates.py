"""Rate limits. They are counted in this process's memory, so a restart forgets them."""

import math
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from time import monotonic

from fastapi import Request

from fidopt_server.refusals import TooMany

_MOST_KEYS = 50_000


@dataclass(frozen=True)
class Rate:
    what: str
    count: int
    seconds: int


GUESSES = Rate("failed sign-ins to this account from your address", 5, 300)
GUESSES_AT_ACCOUNT = Rate("failed sign-ins to this account", 100, 3600)
GUESSES_FROM_ADDRESS = Rate("failed sign-ins from your address", 30, 300)
SIGN_UPS = Rate("sign-ups from your address", 60, 3600)
EXCHANGES = Rate("sign-ins through a provider from your address", 60, 600)
MAILS_FROM_ADDRESS = Rate("requests for mail from your address", 60, 3600)
MAILS_TO_ADDRESS = Rate("mails to this email address", 3, 3600)
CONFIRMATIONS_FOR_ACCOUNT = Rate("changes of your email address", 10, 3600)
DATA_DOWNLOADS = Rate("downloads of your data", 10, 3600)
ANNOUNCEMENTS = Rate("announcements in this challenge", 20, 3600)
UPLOADS = Rate("uploads", 300, 3600)
SUBMISSIONS = Rate("submissions", 120, 3600)


class TooFast(TooMany):
    def __init__(self, rate: Rate, seconds: int) -> None:
        super().__init__(f"There have been too many {rate.what}. Try again in {seconds} seconds.")
        self.seconds = seconds


class Rates:
    def __init__(self) -> None:
        self._times: OrderedDict[tuple[Rate, object], deque[float]] = OrderedDict()
        self._lock = threading.Lock()

    def spend(self, rate: Rate, key: object) -> None:
        with self._lock:
            times = self._times.setdefault((rate, key), deque(maxlen=rate.count))
            self._times.move_to_end((rate, key))
            if len(self._times) > _MOST_KEYS:
                self._times.popitem(last=False)
            if len(times) == rate.count and (wait := times[0] + rate.seconds - monotonic()) > 0:
                raise TooFast(rate, math.ceil(wait))
            times.append(monotonic())

    def refund(self, rate: Rate, key: object) -> None:
        with self._lock:
            if times := self._times.get((rate, key)):
                times.pop()


def spend(request: Request, rate: Rate, key: object) -> None:
    request.app.state.rates.spend(rate, key)


def allows(request: Request, rate: Rate, key: object) -> bool:
    """Spends without a refusal, where one would tell that the key exists."""
    try:
        spend(request, rate, key)
    except TooFast:
        return False
    return True


def refund(request: Request, rate: Rate, key: object) -> None:
    request.app.state.rates.refund(rate, key)


def address_of(request: Request) -> str:
    host = request.client.host if request.client else ""
    try:
        address = ip_address(host)
    except ValueError:
        return host
    if address.version == 4 or address.ipv4_mapped:
        return host
    # One IPv6 subscriber has a whole network of addresses.
    return str(ip_network((int(address), 64), strict=False))
