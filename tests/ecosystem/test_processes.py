"""DDP and FSDP2 on two CPU processes."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
CONFIGS = HERE.parents[1] / "examples" / "accelerate"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "wrapper"), [("ddp", "DistributedDataParallel"), ("fsdp2", "FSDP")])
def test_two_processes_that_halt_apart_train_as_one_does(method, wrapper, tmp_path):
    cases = "exact", "pointer"
    for case in cases:
        runpy.run_path(str(HERE / "train_in_parallel.py"))["train"](tmp_path / "one", case, 1)
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    launch = ["-m", "torch.distributed.run", "--nproc_per_node", 2, "--master_addr", "127.0.0.1"]
    command = [*launch, "--master_port", free_port(), HERE / "train_in_parallel.py", tmp_path / "two", method]

    result = subprocess.run(
        [sys.executable, *map(str, command)], env=environment, capture_output=True, text=True, timeout=600
    )

    assert result.returncode == 0, result.stderr[-6000:]
    for case in cases:
        one, first, second = (
            json.loads((tmp_path / run / f"{case}-{rank}.json").read_text())
            for run, rank in [("one", 0), ("two", 0), ("two", 1)]
        )
        assert first["wrapper"].startswith(wrapper)
        assert first["nodes"] != second["nodes"]
        assert first["losses"] == pytest.approx(one["losses"], rel=1e-4)
        assert first["eval"]["eval_num_nodes"] == one["eval"]["eval_num_nodes"]
        weights = [AutoModelForCausalLM.from_pretrained(tmp_path / run / case).state_dict() for run in ("one", "two")]
        torch.testing.assert_close(*weights, atol=1e-3, rtol=0)
    for case in ("noisy", "checked", "shared"):
        assert len(json.loads((tmp_path / "two" / f"{case}-0.json").read_text())["losses"]) == 3
    folders = (tmp_path / "two/fallen" / name for name in ("", "checkpoint-1"))
    kept, best = (AutoModelForCausalLM.from_pretrained(folder).state_dict() for folder in folders)
    torch.testing.assert_close(kept, best, atol=0, rtol=0)
    assert len(list(tmp_path.glob("two/index/*/index.json"))) == 1


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_accelerate_reads_the_shipped_configs(path):
    config = load_config_from_file(str(path))

    assert (config.num_machines > 1) == ("machines" in path.name)
    assert (config.fsdp_config.get("fsdp_version") == 2) == ("fsdp2" in path.name)
