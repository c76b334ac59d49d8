import gc
import logging
import os

import pytest
import torch

# Libraries would otherwise report their use to their makers.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")
# On a GPU, transformers would download kernels.
os.environ["USE_HUB_KERNELS"] = "NO"
# As `full_determinism` sets it. If it grew after a test, cuBLAS would write past the space that it had been given.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"


@pytest.fixture(autouse=True)
def _seeded_and_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="module")
def _libraries_out_of_the_collectors_way():
    """Each run of a `Trainer` collects garbage, which would take half a second among the objects of all imports."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _flops_of_few_prompts(monkeypatch):
    """Counting them is slow, and most tests of a report read other parts of it."""
    monkeypatch.setattr("search_transformer.evaluation.flops._SAMPLE_SIZE", 2)


@pytest.fixture
def short_answers(monkeypatch):
    """A model that was trained for a few steps writes on until it is stopped."""
    monkeypatch.setattr("search_transformer.training.trainer._SPELLED_NAMES", 0)


@pytest.fixture
def warnings_log(caplog, monkeypatch):
    """The transformers logger keeps its records to itself unless told otherwise."""
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return caplog


@pytest.fixture(autouse=True, scope="session")
def _indices_in_a_folder_of_their_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", folder := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield
