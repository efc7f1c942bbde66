"""Every list of the API and the admin that grows with history, with 10,000 jobs stored and with 1,000,000."""

import statistics
import time

import requests

from benchmarks.common import new_system
from benchmarks.history import History
from tests.support.browser import admin_session
from tests.support.system import System

SIZES, REPEATS, SHOWN = (10_000, 1_000_000), 9, 8
_API = """
    tasks/ tasks/?state=failed tasks/?state=cancelled tasks/?project=old tasks/?queue=old tasks/?user=old
    tasks/?label=team=old tasks/?label=team=none tasks/?name=train-2000 tasks/?state=cancelled&project=old jobs/
    jobs/?state=failed jobs/?state=cancelled jobs/?project=old jobs/?queue=old jobs/?cluster=old jobs/?cluster=none
    jobs/?task=6000 jobs/?name=none jobs/?sweep=main jobs/?sweep=none jobs/?state=failed&cluster=old jobs/2000/events/
    events/ events/?after=5000 events/?project=default events/?type=job.cancelled audit/ audit/?user=old
    audit/?action=none packages/ packages/?project=old packages/model-2000/versions/?project=old webhooks/
    webhooks/portal/deliveries/ webhooks/portal/deliveries/?state=failed clusters/ queues/ projects/ services/ stores/
"""
_AS_MEMBER = "tasks/ jobs/ events/ packages/ audit/"
_MEMBERS = ("old", "rare", "both")
_PASSWORD = "for the benchmark"
_ADMIN_AS_MEMBER = """
    jobs/task/ jobs/task/?state__exact=failed jobs/job/ jobs/job/?state__exact=failed jobs/attempt/ jobs/sweep/
    events/event/ events/auditentry/ events/delivery/ storage/package/ storage/version/
"""
_ADMIN = """
    jobs/task/ jobs/task/?p=3 jobs/task/?state__exact=failed jobs/task/?project__id__exact=2
    jobs/task/?user__id__exact=2 jobs/task/?q=train jobs/task/?q=nothing jobs/task/?q=zz jobs/task/?q=team=old
    jobs/job/ jobs/job/?state__exact=cancelled jobs/job/?queue__id__exact=2 jobs/job/?cluster=old jobs/job/?q=train
    jobs/job/?q=team=old jobs/job/?q=main
    jobs/job/?q=nothing jobs/job/?q=train-6000/main.3 jobs/job/?sweep__id__exact=6000 jobs/job/?task__id__exact=6000
    jobs/attempt/ jobs/attempt/?phase__exact=running jobs/attempt/?cluster__id__exact=2 jobs/sweep/ events/event/
    events/event/?q=job.cancelled events/auditentry/ events/auditentry/?q=user=old events/auditentry/?q=none
    events/delivery/ events/delivery/?state__exact=failed storage/package/ storage/package/?q=nothing storage/version/
    storage/version/?q=model clusters/cluster/ jobs/queue/
    storage/copy/
"""


def _median_seconds(session: requests.Session, url: str) -> float:
    samples = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        answer = session.get(url, allow_redirects=False, timeout=120)
        samples.append(time.perf_counter() - began)
        assert answer.status_code == 200, (url, answer.status_code, answer.text[:300])
    return statistics.median(samples)


def _session(token: str) -> requests.Session:
    session = requests.Session()
    session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
    return session


def _measure(system: System) -> dict[str, float]:
    operator, admin = _session(system.client.create_token("lists")["token"]), admin_session(system)
    asked = {path: (operator, f"/api/v1/{path}") for path in _API.split()}
    for user in ("old", "rare"):
        member = _session(system.client.create_token("lists", user=user)["token"])
        asked |= {f"{path} as {user}": (member, f"/api/v1/{path}") for path in _AS_MEMBER.split()}
    for user in _MEMBERS:
        system.client.update_user(user, password=_PASSWORD)
        browser = admin_session(system, user=user, password=_PASSWORD)
        asked |= {f"admin/{path} as {user}": (browser, f"/admin/{path}") for path in ["", *_ADMIN_AS_MEMBER.split()]}
    asked |= {f"admin/{path}": (admin, f"/admin/{path}") for path in ["", *_ADMIN.split(), *_ADMIN_AS_MEMBER.split()]}
    return {name: _median_seconds(session, system.url + path) for name, (session, path) in asked.items()}


def main() -> None:
    results = []
    for size in SIZES:
        with new_system() as system:
            History(system).fill(size)
            results.append(_measure(system))
    small, large = results
    ratios = {name: large[name] / small[name] for name in small}
    print(f"{f'The worst of {len(ratios)} lists':48}{SIZES[0]:>12,}{SIZES[1]:>12,}{'ratio':>8}")
    for name in sorted(ratios, key=lambda name: -ratios[name])[:SHOWN]:
        print(f"{name:48}{small[name] * 1000:9.0f} ms{large[name] * 1000:9.0f} ms{ratios[name]:8.2f}")
    print(f"{'median':72}{statistics.median(ratios.values()):8.2f}")
    print(f"{'slowest':60}{max(large.values()) * 1000:9.0f} ms")
    pages = [f"admin/{path}" for path in _ADMIN_AS_MEMBER.split()]
    shares = {f"{page} as {user}": large[f"{page} as {user}"] / large[page] for page in pages for user in _MEMBERS}
    print(f"A member's list ÷ the operator's, with {SIZES[1]:,}: median {statistics.median(shares.values()):.2f}")
    for name in sorted(shares, key=lambda name: -shares[name])[:SHOWN]:
        print(f"{name:60}{large[name] * 1000:9.0f} ms{shares[name]:8.2f}")


if __name__ == "__main__":
    main()
