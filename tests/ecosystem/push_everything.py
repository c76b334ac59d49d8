"""Pushes in every way to the Hub that HF_ENDPOINT names, and notes what the tests need in `seen.json`."""

import gc
import io
import json
import shlex
import shutil
from contextlib import redirect_stderr, redirect_stdout
from copy import deepcopy
from pathlib import Path

import datasets
import torch
from huggingface_hub import HfApi
from huggingface_hub.cli.hf import app as hf_command
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig

from backbones import save_backbone, save_encoder
from helpers import lookup_rows, write_jsonl
from search_transformer import SearchTrainer, SearchTrainingArguments
from search_transformer.training import SearchSFTTrainer, trainer
from search_transformer_cli import main

# As in conftest.py.
trainer._SPELLED_NAMES = 0
gc.freeze()

seen = {}
rows = write_jsonl(Path("rows ``` <b>.jsonl"), lookup_rows())
flags = ["train", "--train_file", rows, "--validation_file", rows, "--max_steps", "3", "--max_nodes", "4"]
flags += ["--hidden_size", "16", "--push_to_hub"]

# Each folder already holds another run, and files of the user's.
assert main([*flags[:-1], "--output_dir", "trial", "--report_to", "tensorboard"]) == 0
for folder in ("cli", "trainer", "flaky run", "sft"):
    shutil.copytree("trial", Path(folder, "trial"))
    for name in ("rows.csv", "vocab.txt", "adapter_config.json.bak", "runs/events.out.tfevents.1.host"):
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text("private")
shutil.copytree("trial", "trainer/adapter")

assert main([*flags, "--output_dir", "cli", "--model_name_or_path", save_backbone(Path("base")), "--use_peft"]) == 0
model, tokenizer = AutoModelForCausalLM.from_pretrained("cli"), AutoTokenizer.from_pretrained("cli")
seen["logits"] = model(torch.tensor([[5, 6, 7]])).logits.tolist()

tokenizer.push_to_hub("user/model")
model.push_to_hub("user/model", tags=["extra"])
model.save_pretrained("saved", push_to_hub=True, repo_id="user/saved")
HfApi().create_repo("user/edited")
HfApi().upload_file(path_or_fileobj=b"My own card", path_in_repo="README.md", repo_id="user/edited")
model.push_to_hub("user/edited")

options = {"push_to_hub": True, "hub_model_id": "user/trainer", "hub_strategy": "every_save", "save_steps": 1}
args = SearchTrainingArguments("trainer", max_steps=2, **options)
SearchTrainer(model, args, None, lookup_rows(), lookup_rows()[:5], tokenizer).train()

args = SFTConfig("sft", max_steps=2, bf16=False, **options | {"hub_model_id": "user/sft"})
sft = SearchSFTTrainer(deepcopy(model), args, None, datasets.Dataset.from_list(lookup_rows()), None, tokenizer)
sft.train()
seen["during SFT"] = HfApi().list_repo_files("user/sft")
sft.push_to_hub()

try:
    model.push_to_hub("user/flaky-model")
except OSError as error:
    seen["model error"] = str(error)
model.push_to_hub("user/flaky-model")

with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
    seen["status"] = main([*flags, "--output_dir", "flaky run", "--hub_model_id", "user/flaky-cli"])
seen["stdout"], seen["cli error"] = out.getvalue(), err.getvalue().strip().splitlines()[-1]
hf_command(shlex.split(seen["cli error"].split("run: hf ")[1]), standalone_mode=False)

encoder = ["--encoder_name_or_path", save_encoder(Path("reader"))]
assert main([*flags, *encoder, "--output_dir", "encoded", "--hub_model_id", "user/encoded"]) == 0
shutil.rmtree("reader")
seen["encoded"] = [
    AutoModelForCausalLM.from_pretrained(name)(torch.tensor([[5, 6, 7]])).logits.tolist()
    for name in ("encoded", "user/encoded")
]

# The library would ask another service for the data set's description.
datasets.config.USE_PARQUET_EXPORT = False
assert main(["train", "--dataset_name", "user/quiz-data", "--output_dir", "named", "--max_steps", "1"]) == 0
with redirect_stdout(io.StringIO()) as out:
    assert main(["preview", "--dataset_name", "user/quiz-data"]) == 0
seen["rows"] = json.loads(out.getvalue())

Path("seen.json").write_text(json.dumps(seen))
