from types import SimpleNamespace

from jcs_client import Client
from jcs_client.cli import metrics as commands


def test_a_task_of_another_project_is_compared_by_its_id(monkeypatch):
    task = {"id": 41, "name": "train", "project": "speech", "sweeps": []}
    job = dict.fromkeys(["state", "reason", "output", "cluster"]) | {"id": 7, "name": "main", "task": 41, "params": {}}
    job |= {"metrics": {"loss": 1}, "timestamps": {"started": None, "finished": None}}
    client = Client("http://jcs.invalid", "token", project="vision")
    # As on the server: an id finds a task in any of the user's projects, but a list has only the project asked for.
    monkeypatch.setattr(client._http, "json", lambda *_, **__: task)
    monkeypatch.setattr(client._http, "pages", lambda _, asked: [job] if asked["project"] in (None, "speech") else [])

    assert [row["id"] for row in client.compare(41)] == [7]


def test_a_whole_step_keeps_all_its_digits(monkeypatch, capsys):
    steps = [0.1 + 0.2, 1_798_718_406_000_001, 1_798_718_406_000_002]
    found = {"series": {"loss": [{"step": step, "value": 1} for step in steps]}, "skipped_lines": 0, "thinned": False}
    monkeypatch.setattr(commands, "connect", lambda _: SimpleNamespace(metrics=lambda *_: found))

    commands.metrics("train")

    assert capsys.readouterr().out.split()[2::2] == ["0.3", "1798718406000001", "1798718406000002"]
