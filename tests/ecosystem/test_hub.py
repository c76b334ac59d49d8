"""The real client against a stand-in Hub. It reads its endpoint when imported, so it runs in processes of its own."""

import ast
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import ModelCard

from helpers import pair_batch, random_pairs, scrambled_model
from search_transformer.checkpoint.model_card import build_card
from search_transformer.checkpoint.remote_code import joined_source
from stand_in_hub import StandInHub

HERE = Path(__file__).parent
WITH_HELPERS = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))


def run_python(*arguments, folder, hub, path):
    environment = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_dummy", "HF_HOME": str(folder / "home")}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "PYTHONPATH": path}
    environment |= {"HF_HUB_OFFLINE": "0", "OMP_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    with StandInHub() as hub:
        hub.repos["user/quiz-data"] = {"README.md": b"Quiz", "train.csv": b"question,answer\nAgent?,007\n"}
        run_python(HERE / "push_everything.py", folder=folder, hub=hub, path=WITH_HELPERS)
        yield SimpleNamespace(hub=hub, folder=folder, seen=json.loads((folder / "seen.json").read_text()))
        hub.shutdown()


def card_of(pushed, repo):
    return pushed.hub.repos[f"user/{repo}"]["README.md"].decode()


@pytest.mark.parametrize("repo", ["model", "saved", "trainer", "cli", "flaky-model", "flaky-cli"])
def test_every_way_uploads_code_card_and_weights_through_lfs(pushed, repo):
    files = pushed.hub.repos[f"user/{repo}"]

    assert {"config.json", "generation_config.json", "modeling_search_transformer.py", "README.md"} <= files.keys()
    assert f"user/{repo}/model.safetensors" in pushed.hub.lfs_paths
    assert not [name for name in files if name.startswith(("checkpoint-", "_"))]


@pytest.mark.parametrize("repo", ["trainer", "cli", "flaky-cli", "sft"])
def test_a_trainer_uploads_the_models_own_files_and_nothing_else_in_its_folder(pushed, repo):
    tokenizer = {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}
    configs = {"config.json", "generation_config.json"}
    model = {*configs, *tokenizer, "model.safetensors", "modeling_search_transformer.py"}
    adapter = {*configs, *tokenizer, "adapter_config.json", "adapter_model.safetensors"} if repo == "cli" else ()
    card = {"README.md"} if repo == "sft" else {"README.md", "training_summary.json"}

    assert pushed.hub.repos[f"user/{repo}"].keys() == {*model, *card, *(f"adapter/{name}" for name in adapter)}
    assert set(pushed.seen["during SFT"]) == model


@pytest.mark.parametrize(("repo", "validation_rows"), [("model", 8), ("cli", 8), ("trainer", 5)])
def test_the_card_has_metadata_data_metrics_and_settings(pushed, repo, validation_rows):
    card = ModelCard(card_of(pushed, repo))

    assert (card.data.library_name, card.data.pipeline_tag) == ("transformers", "text-generation")
    assert ("extra" in card.data.tags) == (repo == "model")
    for fact in (f"validation rows: {validation_rows}", "eval_exact_match: ", "utility_threshold: 1", "max_nodes: 4"):
        assert fact in card.text
    assert str(pushed.folder) not in card.content


def test_a_model_comes_back_from_the_hub_with_its_encoder(pushed):
    assert "encoder/model.safetensors" in pushed.hub.repos["user/encoded"]
    assert pushed.seen["encoded"][0] == pushed.seen["encoded"][1]


def test_a_files_name_stays_text_in_the_card(pushed):
    assert "````text\ntraining rows: 8\ntraining file: rows ``` <b>.jsonl\n" in card_of(pushed, "cli")


def test_a_data_set_on_the_hub_is_read_as_typed_and_named_in_the_card(pushed):
    assert pushed.seen["rows"] == {"prompt": "Agent?", "completion": "007"}
    assert ModelCard.load(pushed.folder / "named" / "README.md").data.datasets == ["user/quiz-data"]


def test_a_card_that_a_person_wrote_is_kept(pushed):
    assert card_of(pushed, "edited") == "My own card"


def test_a_failed_upload_keeps_the_results_and_says_how_to_retry(pushed):
    assert re.search("Storage quota reached.*Call `push_to_hub` again", pushed.seen["model error"])
    assert pushed.seen["status"] == 1
    assert "eval_exact_match" in json.loads(pushed.seen["stdout"])
    saved = (pushed.folder / "flaky run" / "model.safetensors").read_bytes()
    assert pushed.hub.repos["user/flaky-cli"]["model.safetensors"] == saved


def test_the_cards_snippet_runs_where_the_package_is_missing_and_gives_the_same_logits(pushed, tmp_path):
    (snippet,) = re.findall(r"```python\n(.*?)```", card_of(pushed, "cli"), re.S)
    before = "import importlib.util, torch\nassert importlib.util.find_spec('search_transformer') is None\n"
    after = "from transformers import pipeline\n"
    after += "assert 'Spaced' in str(type(pipeline('text-generation', name, trust_remote_code=True)))\n"
    after += "model.save_pretrained('again')\nprint(model(torch.tensor([[5, 6, 7]])).logits.tolist())"

    # Without `site`, the editable install's link is not followed.
    site_packages = os.pathsep.join(path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    printed = run_python("-S", "-c", before + snippet + after, folder=tmp_path, hub=pushed.hub, path=site_packages)

    torch.testing.assert_close(torch.tensor(json.loads(printed.splitlines()[-1])), torch.tensor(pushed.seen["logits"]))
    assert (tmp_path / "again" / "modeling_search_transformer.py").read_text(encoding="utf-8") == joined_source()


@pytest.mark.slow
def test_the_tutorial_goes_from_a_csv_to_a_shared_model(pushed, tmp_path):
    path = os.environ.get("PYTHONPATH", "")

    printed = run_python(HERE / "follow_tutorial.py", folder=tmp_path, hub=pushed.hub, path=path)

    files = pushed.hub.repos["your-name/quiz"]
    assert "training file: quiz.csv" in files["README.md"].decode()
    assert not [name for name in files if name.startswith("_")]
    assert "cited deleted" in printed
    assert (tmp_path / "search.html").exists()
    assert json.loads(printed.splitlines()[-1])["num_nodes"] == 3


@pytest.mark.slow
def test_privacy_and_edited_cards_hold_on_the_hub(tmp_path):
    with StandInHub() as hub:
        for name in ("busy-model", "busy-trainer"):
            hub.repos[f"user/{name}"] = {"README.md": b"My own card"}
        run_python("-m", "pytest", "-q", HERE / "hub_privacy.py", folder=tmp_path, hub=hub, path=WITH_HELPERS)
        hub.shutdown()

    assert hub.repos["user/busy-model"] == {"README.md": b"My own card"}
    assert hub.repos["user/busy-trainer"]["README.md"] == b"My own card"
    assert "model.safetensors" in hub.repos["user/busy-trainer"]


def test_the_joined_code_names_the_transformers_that_it_needs_before_it_imports_any_of_it(monkeypatch):
    (needed,) = re.findall(r'"(transformers>=[\d.]+)', (HERE.parents[1] / "pyproject.toml").read_text())
    monkeypatch.setattr("importlib.metadata.version", lambda _: "4.57.0")
    monkeypatch.delattr("transformers.configuration_utils.SubConfigSpec")

    with pytest.raises(ImportError, match=f"(?s){needed} is required.*4.57.0.*pip install --upgrade transformers"):
        exec(joined_source(), {})


def test_the_joined_code_defines_no_name_twice_and_needs_nothing_beyond_transformers():
    tree = ast.parse(joined_source())
    names = Counter(node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    assigned = (target for node in tree.body if isinstance(node, ast.Assign) for target in node.targets)
    names.update(name.id for target in assigned for name in ast.walk(target) if isinstance(name, ast.Name))
    modules = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    modules |= {"." * node.level + node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}

    assert [name for name, count in names.items() if count > 1] == []
    needed = {module.split(".")[0] for module in modules} - sys.stdlib_module_names
    assert needed == {"torch", "transformers", "safetensors", "huggingface_hub", "numpy", "regex", "tokenizers"}


def test_scores_leave_the_card_once_the_weights_are_trained_further():
    model = scrambled_model()
    model.training_summary = {"metrics": {"eval_accuracy": 0.987}}
    assert "0.987" in build_card(model, "name")

    model.train()(**pair_batch(random_pairs()))

    assert "0.987" not in build_card(model, "name")
