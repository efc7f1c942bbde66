"""What `make demo` runs: start JCS, run the digits task through the REST API, serve its model, stop."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from jcs_client import Client, JcsError
from jcs_client.base import Object

EXAMPLE = Path(__file__).parent / "digits"
SEVEN = [" ###### ", "     ## ", "    ##  ", "  ##### ", "   ##   ", "   ##   ", "  ##    ", "  ##    "]


def client_of(home: Path) -> Client | None:
    try:
        client = Client(**json.loads((home / "client.json").read_text()))
        client.info()
    except (FileNotFoundError, JcsError):
        return None
    return client


def free_ports() -> int:
    """The first of two in a row: the gateway takes the second."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe, suppress(OSError):
            port: int = probe.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port


@contextmanager
def running_jcs(home: Path) -> Iterator[Client]:
    if client := client_of(home):
        print(f"Using the JCS that already runs at {client.url}")
        yield client
        return
    port = free_ports()
    server = subprocess.Popen([Path(sys.executable).with_name("jcs"), "up", "--home", home, "--port", str(port)])
    try:
        while not (client := client_of(home)):
            if server.poll() is not None:
                sys.exit("JCS did not start; the cause is above.")
            time.sleep(0.1)
        yield client
    finally:
        server.terminate()
        server.wait()


def show_changes(client: Client, task: Object) -> Object:
    """Print every change of every job, from their events, until the task ends."""
    shown = set()
    began = time.monotonic()
    for current in client.watch(task, timeout=600):
        events = [event for job in current["jobs"] for event in client.events(job) if event["id"] not in shown]
        for event in sorted(events, key=lambda each: each["id"]):
            shown.add(event["id"])
            job = event["data"]
            line = f"{time.monotonic() - began:6.1f}s  {job['name']:8} {job['state']:11} {job['cluster'] or ''}"
            print(line.rstrip(), flush=True)
    return client.task(task)


def ask_the_service(client: Client, token: str) -> None:
    client.apply(EXAMPLE / "service.yaml")
    print(
        "Applied the service digits. It has no instance until it is asked about this:", *SEVEN, sep="\n  ", flush=True
    )
    try:
        with requests.Session() as session:
            session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
            pixels = [float(mark == "#") for row in SEVEN for mark in row]
            answer = session.post(f"{client.service('digits')['url']}predict", json={"pixels": pixels})
    finally:
        # Instances are jobs, which would outlive the demo.
        client.stop_service("digits")
        client.wait_service("digits", timeout=120)
        # Merely started again, it would get an instance for the request that the gateway may still be reporting.
        client.delete_service("digits")
        client.apply(EXAMPLE / "service.yaml")
    if not answer.ok:
        sys.exit(f"The service answered {answer.status_code}: {answer.text}")
    print("An instance on {cluster} reads it as {digit}\n".format(**answer.json()), flush=True)


def main(home: Path) -> None:
    with running_jcs(home) as client:
        client.apply(EXAMPLE / "clusters.yaml")
        task = client.submit(EXAMPLE / "task.yaml")
        print(f"\nSubmitted the task {task['name']}")
        task = show_changes(client, task)
        jobs = {job["name"]: job for job in task["jobs"]}
        if failed := next((job for job in jobs.values() if job["state"] != "succeeded"), None):
            sys.exit(f"{failed['name']} {failed['state']}: {failed['message']}\n{client.logs(failed)}")

        results = home / "results" / task["name"]
        for name in ("train", "score"):
            client.pull(jobs[name]["output"], results)
        score = json.loads((results / "score.json").read_text())
        print(f"\nPulled {jobs['train']['output']} to {os.path.relpath(results / 'model.pickle')}")
        print(f"Accuracy: {score['accuracy']:.4f}, on {score['images']} images that it had not seen\n", flush=True)
        ask_the_service(client, json.loads((home / "client.json").read_text())["token"])
    print("To look at the task and the service in the console, run `make up`.")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).resolve())
    except JcsError as error:
        sys.exit(f"Error: {error}")
