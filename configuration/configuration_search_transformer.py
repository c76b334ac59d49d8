"""The Search Transformer's config."""

from typing import Any, ClassVar

from transformers import AutoConfig
from transformers.configuration_utils import SubConfigSpec

from ..facts import FACT_LENGTH, PRONOUNS
from .checks import check_choice, check_integer, check_node_count, check_positive, check_range
from .legacy import REMOVED_SETTINGS, is_legacy, legacy_class
from .presets import LATENT_SETTINGS, POINTER_STRATEGIES, takes_preset
from .stacks_config import StacksConfig

TRAIN_NODE_SELECTIONS = ("average", "gumbel", "hard_gumbel")
SEARCH_STRATEGIES = ("learned", "depth_first", "breadth_first", "best_first", "random")
# Filled by `register_strategy`.
USER_STRATEGIES: dict[str, Any] = {}
ACTION_SPACES = ("latent", "pointer")
# Filled by `register_action_space`.
USER_ACTION_SPACES: dict[str, Any] = {}
STACK_SOURCES = ("fresh", "backbone", "encoder")

# The longest prompt of a pointer search. Its cost grows in step with the length, and this one needs some gigabytes.
LONGEST_SEARCHED = 2**20

_STACKS = ("expansion_config", "transition_config", "text_config")
# The least of each size of a pointer search.
_POINTER_SIZES = {
    "fact_length": 2,
    "link_length": 1,
    "link_window": 1,
    "attention_reach": 1,
    "train_max_depth": 1,
    "num_angles": 0,
    "num_offsets": 0,
    "num_fact_words": 1,
    "shared_nodes_per_step": 1,
}
_FROM_SCRATCH = ("output_reads_prompt", "output_mixing_width", "check_answers")


def check_strategy(name: Any) -> None:
    if name not in (known := (*SEARCH_STRATEGIES, *USER_STRATEGIES)):
        raise ValueError(
            f"`search_strategy` must be one of {', '.join(map(repr, known))}, but is {name!r}. For a strategy of your "
            "own, call `register_strategy` first, and give its name."
        )


def _check_action_space(name: Any) -> None:
    if name not in (known := (*ACTION_SPACES, *USER_ACTION_SPACES)):
        raise ValueError(
            f"`action_space` must be one of {', '.join(map(repr, known))}, but is {name!r}. For one of your own, call "
            "`register_action_space` first, and give its name."
        )


@takes_preset
class SearchTransformerConfig(StacksConfig):
    """Sizes and settings of a Search Transformer. `docs/pointer.md` and `docs/latent.md` explain the defaults.

    `vocab_size`, `hidden_size`, `num_hidden_layers`, `num_attention_heads`, `intermediate_size`,
    `max_position_embeddings` and `block_type` (a transformers `model_type`) size all three stacks at once, and any
    other setting of that family reaches all three too. Read back, the sizes and the special token ids are the OT's.

    Args:
        preset: "paper" gives the paper's method as written. Other keywords win over it.
        expansion_config, transition_config, text_config: The ET, the TT and the OT. A dict refines the sizes above; a
            config object is used as it is.
        action_space: "latent" for the paper's actions, "pointer" for facts of the prompt, or a name given to
            `register_action_space`. "pointer" has defaults of its own, which `docs/pointer.md` lists.
        nodes_per_step: The most nodes that one step of a pointer search makes. A latent one makes 1.
        fact_length: The most words in a fact of a pointer search. A longer sentence is cut into several.
        link_length: The most words in a run that a pointer search links with its other mentions, as it does a word.
        pronouns: The words that a pointer search may link with a name before them, with spaces between.
        link_window: How many of its earlier mentions, and of its later ones, a word hears in order.
        attention_reach: Within a fact, words further apart than this are all alike in distance.
        train_max_depth: After about this many steps, a pointer search in training goes on only to unread facts.
        num_angles: The TT of a pointer search adds up this many features of a fact's words as angles, for calculations.
        num_offsets: A fact sets its words apart by this many numbers, which add up along a pointer search's path.
        num_fact_words: How many columns and common words of its shared facts a pointer search can tell apart.
        shared_nodes_per_step: The `nodes_per_step` of a search of shared facts outside training.
        searches_forward: Weight starts at every fact but the question, and the OT reads only what the question heard.
        brackets_are_facts: What a pair of brackets holds is a fact, and the pair is a word of the fact around it.
        steps_are_facts: Each finished line or sentence of the answer joins the facts, and the search runs again.
        output_reads_prompt: The OT of a pointer search reads the whole prompt, and not only the question and the nodes.
        check_answers: The OT of a pointer search also learns the answers without their questions, and `generate` runs
            a beam search that avoids the steps which it then finds implausible. For calculations.
        node_size: Width of the nodes. ET and TT then read the embeddings through a projection. None for the OT's.
        node_gate: Let the nodes reach the answer only through gates that start shut, so that a pretrained OT is at
            first unchanged.
        backbone_name: The pretrained model that `from_backbone` made the OT, if any.
        encoder_name: A pretrained encoder, or its folder, that reads the facts for a pointer search. It stays frozen.
        lm_head_bias: The language-modelling head has a bias, as that of some backbones does.
        expansion_source: Where `from_backbone` takes the ET's blocks from: "fresh", "backbone" or "encoder".
        transition_source: The same for the TT.
        expansion_attention: "full" lets an ET node see every node, as in the paper. "causal" lets it see only the
            earlier ones, so that each is run once.
        prompt_attention: How ET and TT read the prompt: "causal", "bidirectional", or "auto" to follow the family.
        token_mixing_width: Width of the causal convolution over the embeddings that ET and TT read. 0 for none.
        token_mixing_lookahead: Later tokens of the prompt that the convolution sees as well.
        output_mixing_width: Width of a causal convolution over the OT's embeddings, in a pointer search. 0 for none.
        last_token_shortcut: ET and TT read the prompt's last token in place of the constant root.
        last_node_shortcut: Add the last node to the OT's input at the position that predicts the first answer token.
        search_strategy: "learned" lets the ET choose. "depth_first" expands the last node, "breadth_first" the
            shallowest, "best_first" that of the highest utility, and "random" any. Or a registered strategy's name.
        max_depth: No node is made further than this from the root. None for no limit.
        max_children: No node is expanded more often. None for no limit, but for 2 in breadth-first and best-first.
        num_codes: Make the nodes discrete, each of this many codes. 0 leaves them continuous.
        codebook_size: The values that each code can take.
        commitment_loss_weight: Weight of the loss that holds the TT's output near its codes.
        child_penalty: Subtracted from a node's expansion logit for each child that it has.
        utility_threshold: U at test time.
        halting_epsilon: The search halts once the utilities sum to U minus this.
        max_nodes: The most nodes that a search makes, not counting the root.
        root_utility: Count the root's utility, as the paper's example does.
        train_utility_threshold: U in training. None trains to the node budget.
        train_max_nodes: The node budget in training.
        train_extra_nodes: Each training batch adds between 0 and this many nodes to the budget, at random.
        train_node_selection: "average", "gumbel" or "hard_gumbel" (straight-through).
        gumbel_temperature: Of the Gumbel-softmax.
        utility_target: "attention" for the paper's true utilities, or "sufficiency".
        utility_cutoff: τ, for the "attention" targets.
        utility_loss_weight: Weight of the utility loss.
        prompt_dropout: Share of training rows in which the OT sees only the prompt's last token.
        node_gradient_clip: Largest norm of one example's gradient at one node. None for no clipping.
        prompt_end_token_id: The marker that may end a prompt.
        tie_word_embeddings: Use the token embeddings as the language-modelling head.
    """

    model_type = "search_transformer"
    sub_configs_defaults: ClassVar = {stack: SubConfigSpec(AutoConfig, model_type="gpt_neox") for stack in _STACKS}

    expansion_config: Any = None
    transition_config: Any = None
    expansion_attention: str = "causal"
    prompt_attention: str = "auto"
    token_mixing_lookahead: int = 0
    last_token_shortcut: bool = True
    last_node_shortcut: bool = True
    search_strategy: str = "learned"
    child_penalty: float = 5.0
    utility_threshold: float = 2.0
    halting_epsilon: float = 0.1
    root_utility: bool = False
    train_utility_threshold: float | None = None
    train_node_selection: str = "hard_gumbel"
    gumbel_temperature: float = 1.0
    utility_target: str = "sufficiency"
    utility_cutoff: float = 0.5
    utility_loss_weight: float = 0.5
    prompt_dropout: float = 0.9
    node_size: int | None = None
    node_gate: bool = False
    backbone_name: str | None = None
    encoder_name: str | None = None
    expansion_source: str = "fresh"
    transition_source: str = "fresh"
    max_depth: int | None = None
    max_children: int | None = None
    num_codes: int = 0
    codebook_size: int = 64
    commitment_loss_weight: float = 0.25
    action_space: str = "latent"
    nodes_per_step: int = 1
    fact_length: int = FACT_LENGTH
    link_length: int = 3
    pronouns: str = PRONOUNS
    link_window: int = 8
    attention_reach: int = 8
    train_max_depth: int = 7
    num_angles: int = 0
    num_offsets: int = 4
    num_fact_words: int = 256
    shared_nodes_per_step: int = 256
    searches_forward: bool = False
    brackets_are_facts: bool = False
    steps_are_facts: bool = False
    output_reads_prompt: bool = False
    check_answers: bool = False
    output_mixing_width: int = 0
    lm_head_bias: bool = False

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        if is_legacy(config_dict):
            return legacy_class(cls).from_dict(config_dict, **kwargs)
        return super().from_dict({name: config_dict[name] for name in config_dict.keys() - REMOVED_SETTINGS}, **kwargs)

    @property
    def has_pointers(self) -> bool:
        return self.action_space == "pointer"

    @property
    def cutting(self) -> tuple[int, bool, str]:
        """The settings of `Lexicon.read`."""
        return self.fact_length, self.brackets_are_facts, self.pronouns

    @property
    def node_width(self) -> int:
        return self.node_size or self.hidden_size

    @property
    def corrects_backbone(self) -> bool:
        """A pointer search stands beside a pretrained OT: it reads the OT's states, and corrects its logits."""
        return self.has_pointers and self.backbone_name is not None

    @property
    def answer_width(self) -> int:
        """Of the states that an answer is predicted from."""
        return self.node_width if self.corrects_backbone else self.hidden_size

    @property
    def num_channels(self) -> int:
        """Half of the heads of a pointer search's TT pass weight on, each its own."""
        return int(self.transition_config.num_attention_heads) // 2

    @property
    def message_width(self) -> int:
        return self.node_width // int(self.transition_config.num_attention_heads)

    @property
    def searches_prompt_alone(self) -> bool:
        """No stack reads the whole prompt, so its length is not bound by their positions."""
        return self.has_pointers and self.backbone_name is None and not self.output_reads_prompt

    @property
    def max_prompt_length(self) -> int:
        return LONGEST_SEARCHED if self.searches_prompt_alone else super().max_prompt_length

    def answer_room(self, prompt_length: int) -> int:
        return super().answer_room(1 if self.searches_prompt_alone else prompt_length)

    def _limits(self, prompt_length: int) -> str:
        if not self.searches_prompt_alone:
            return super()._limits(prompt_length)
        if prompt_length > self.max_prompt_length:
            return f", but a pointer search takes at most {self.max_prompt_length}. Split the text, or shorten it."
        return (
            f", but there is room for {self.answer_room(prompt_length)}. Shorten the answer, or build the model with a "
            "larger `max_position_embeddings`."
        )

    def is_pretrained(self, stack: str) -> bool:
        if stack == "text_config":
            return self.backbone_name is not None
        return getattr(self, stack.replace("_config", "_source")) != "fresh"

    def check_tree_limits(self) -> None:
        for name in ("max_depth", "max_children"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), minimum=1)

    def check_action_space_can(self, nodes_per_step: Any, search_strategy: str, node_selection: str) -> None:
        """For the config's own values, or those of a call."""
        check_node_count("nodes_per_step", nodes_per_step, minimum=1)
        if not self.has_pointers:
            if nodes_per_step != 1:
                raise ValueError("A latent search makes one node a step. For more, set `action_space` to 'pointer'.")
            return
        for name, fixed in LATENT_SETTINGS.items():
            if getattr(self, name) != fixed:
                raise ValueError(f"A pointer search has no use for `{name}`. Leave it out, or use the latent search.")
        if search_strategy not in POINTER_STRATEGIES:
            raise ValueError(
                f"A pointer search cannot follow the {search_strategy!r} strategy. Use 'learned' or 'depth_first'."
            )
        if node_selection == "hard_gumbel":
            raise ValueError("A pointer search needs no straight-through gradient. Use the 'gumbel' selection.")
        if not self.token_mixing_width:
            raise ValueError("A pointer search reads each word's neighbours. Set `token_mixing_width` to at least 1.")

    def _check_pointer_settings(self) -> None:
        for name, least in _POINTER_SIZES.items():
            check_integer(name, getattr(self, name), minimum=least)
        for name in (
            *_POINTER_SIZES,
            "pronouns",
            "encoder_name",
            "searches_forward",
            "brackets_are_facts",
            "steps_are_facts",
            *_FROM_SCRATCH,
        ):
            if getattr(self, name) == getattr(SearchTransformerConfig, name):
                continue
            if not self.has_pointers:
                raise ValueError(f"A latent search has no use for `{name}`. Leave it out.")
            if name == "encoder_name" and self.backbone_name is not None:
                raise ValueError("The backbone already reads the facts for this search. Leave `encoder_name` out.")
            if name in _FROM_SCRATCH and self.backbone_name is not None:
                raise ValueError(f"`{name}` would change what the backbone reads. Leave it out.")
            if name in _FROM_SCRATCH and not self.output_reads_prompt:
                raise ValueError(f"`{name}` needs an OT that reads the prompt. Set `output_reads_prompt`.")
        if self.steps_are_facts and not self.searches_prompt_alone:
            raise ValueError(
                "With `steps_are_facts` the OT reads one step and the nodes, and so cannot be a backbone or have "
                "`output_reads_prompt`. Leave one of them out."
            )
        if self.has_pointers and not (self.num_channels and self.message_width):
            raise ValueError("A pointer search's TT needs 2 attention heads or more, and no more than `node_size`.")

    def _check_codes(self) -> None:
        check_integer("num_codes", self.num_codes, minimum=0)
        check_integer("codebook_size", self.codebook_size, minimum=2)
        check_range("commitment_loss_weight", self.commitment_loss_weight, 0)
        if not self.num_codes:
            for name in ("codebook_size", "commitment_loss_weight"):
                if getattr(self, name) != getattr(SearchTransformerConfig, name):
                    raise ValueError(f"`{name}` has no effect on continuous nodes. Set `num_codes` as well.")
        elif self.node_width % self.num_codes:
            raise ValueError(f"`num_codes` is {self.num_codes}, but must divide the nodes' width, {self.node_width}.")
        elif self.train_node_selection != "hard_gumbel":
            raise ValueError("A blend of discrete nodes is not discrete. Set `train_node_selection` to 'hard_gumbel'.")

    def validate(self) -> None:
        super().validate()
        for name in ("expansion_source", "transition_source"):
            check_choice(name, getattr(self, name), STACK_SOURCES)
            if getattr(self, name) != "fresh" and self.backbone_name is None:
                raise ValueError(f"`{name}` takes effect only where a pretrained model is converted. Leave it out.")
            if getattr(self, name) == "backbone" and self.node_size is not None:
                raise ValueError("A backbone's layers read its embeddings as they are. Leave `node_size` out.")
        if self.node_size is not None:
            check_integer("node_size", self.node_size, minimum=2)
        check_choice("expansion_attention", self.expansion_attention, ("full", "causal"))
        check_choice("prompt_attention", self.prompt_attention, ("auto", "causal", "bidirectional"))
        check_strategy(self.search_strategy)
        _check_action_space(self.action_space)
        check_choice("train_node_selection", self.train_node_selection, TRAIN_NODE_SELECTIONS)
        self.check_tree_limits()
        self.check_action_space_can(self.nodes_per_step, self.search_strategy, self.train_node_selection)
        self._check_codes()
        self._check_pointer_settings()
        check_choice("utility_target", self.utility_target, ("attention", "sufficiency"))
        check_positive("utility_threshold", self.utility_threshold)
        if self.train_utility_threshold is not None:
            check_positive("train_utility_threshold", self.train_utility_threshold)
        for name in ("child_penalty", "halting_epsilon", "utility_loss_weight"):
            check_range(name, getattr(self, name), 0)
        for name in ("token_mixing_lookahead", "output_mixing_width"):
            check_integer(name, getattr(self, name), minimum=0)
        if self.token_mixing_lookahead and not self.token_mixing_width:
            raise ValueError("`token_mixing_lookahead` needs a `token_mixing_width` of at least 1.")
        check_positive("gumbel_temperature", self.gumbel_temperature)
        check_range("gumbel_temperature", self.gumbel_temperature, 0)
        check_range("utility_cutoff", self.utility_cutoff, 0, 1, strict=True)
        check_range("prompt_dropout", self.prompt_dropout, 0, 1)
