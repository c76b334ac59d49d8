"""The baselines' config."""

from typing import ClassVar

from transformers import AutoConfig
from transformers.configuration_utils import SubConfigSpec

from ..configuration.checks import check_choice, check_integer, check_range
from ..configuration.stacks_config import StacksConfig

ARCHITECTURES = ("plain", "universal", "pause", "continuous")


class BaselineConfig(StacksConfig):
    """One stack of stock blocks, sized and trained by the same settings as a Search Transformer.

    A baseline's steps (loops, pause tokens or thoughts) follow the node budget: `train_max_nodes` and
    `train_extra_nodes` in training, and `train_max_nodes` at test time.

    Args:
        architecture: "plain" runs the stack once. "universal" repeats it, with ACT halting for each token. "pause" puts
            learned filler tokens before the answer. "continuous" feeds the last state back as the next input.
        ponder_loss_weight: Weight of the universal baseline's cost for each loop.
        pause_on_last_token: Add the prompt's last token to each pause token, as the search starts from that token.
        word_devices: "matching" lets a baseline match a word's mentions and copy from the prompt. "all" adds a guess
            from the answer so far, which rules out implausible tokens.
        num_found_facts: With `--facts_file`, how many of the shared facts BM25 puts before each prompt of a baseline.
    """

    model_type = "search_transformer_baseline"
    sub_configs_defaults: ClassVar = {"text_config": SubConfigSpec(AutoConfig, model_type="gpt_neox")}

    architecture: str = "plain"
    ponder_loss_weight: float = 1e-3
    pause_on_last_token: bool = False
    word_devices: str = "none"
    num_found_facts: int = 0

    def validate(self) -> None:
        super().validate()
        check_choice("architecture", self.architecture, ARCHITECTURES)
        check_choice("word_devices", self.word_devices, ("none", "matching", "all"))
        if self.pause_on_last_token and self.architecture != "pause":
            raise ValueError("`pause_on_last_token` applies to the pause baseline alone. Leave it out.")
        check_integer("num_found_facts", self.num_found_facts, minimum=0)
        check_range("ponder_loss_weight", self.ponder_loss_weight, 0)
