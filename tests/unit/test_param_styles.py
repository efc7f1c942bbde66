"""Real argparse and Hydra programs read params as they were written."""

import argparse
import json
import subprocess
import sys

from jobs.spec.params import ParamStyle, render

HYDRA = """
import json, hydra, omegaconf

@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    print(json.dumps(omegaconf.OmegaConf.to_container(config, resolve=True)))

main()
"""
TEXTS = [
    "a,b",
    "k=v",
    "two words",
    "it's",
    "f(x)",
    "数据",
    "a\\b",
    "end\\",
    "q\\'",
    "50%",
    "s3://b/k?x",
    "#1",
    "",
    " a ",
]


def test_argparse_takes_flags_booleans_and_negative_numbers():
    parser = argparse.ArgumentParser()
    for name in ("amp", "debug"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--shift", type=float)
    parser.add_argument("--run-name")
    params = {"amp": "True", "debug": "false", "shift": "-1e-3", "run-name": "two words"}

    _, *arguments = render(["train"], params, ParamStyle.FLAGS)

    assert arguments == ["--amp", "--shift=-1e-3", "--run-name", "two words"]
    assert vars(parser.parse_args(arguments)) == {"amp": True, "debug": False, "shift": -0.001, "run_name": "two words"}
    assert render("train # note", {"debug": "false"}, ParamStyle.FLAGS) == "train # note"


def test_hydra_takes_groups_new_keys_lists_and_awkward_text(tmp_path):
    (tmp_path / "conf/model/encoder").mkdir(parents=True)
    (tmp_path / "conf/config.yaml").write_text(
        "defaults: [_self_, {model/encoder: small}]\ntrainer: {lr: 1, amp: false}"
    )
    for name in ("small", "large"):
        (tmp_path / f"conf/model/encoder/{name}.yaml").write_text(f"size: {name}")
    (tmp_path / "train.py").write_text(HYDRA)
    params = {"trainer.lr": "1e-05", "trainer.amp": "true", "model/encoder": "large", "+layers": "[1, 2]"}
    params |= {"++copy": "${trainer.lr}", "+none": "null", **{f"+t{n}": text for n, text in enumerate(TEXTS)}}

    command = render(f"{sys.executable} train.py", params, ParamStyle.HYDRA)

    assert json.loads(subprocess.check_output(["sh", "-c", command], cwd=tmp_path)) == {
        "trainer": {"lr": 1e-05, "amp": True},
        "model": {"encoder": {"size": "large"}},
        "layers": [1, 2],
        "copy": 1e-05,
        "none": None,
        **{f"t{n}": text for n, text in enumerate(TEXTS)},
    }
