"""Initialising and loading weights."""

import json
import os
import posixpath
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
from torch import nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME, cached_file

from ..configuration import SearchTransformerConfig
from ..configuration.legacy import LegacyCheckpoint, legacy_class
from ..configuration.stacks_config import StacksConfig
from ..configuration.values import HUB_ARGUMENTS, make_shareable, plain_values, refuse_quantising
from ..facts import Lexicon, common_words, label_words
from ..search.pointer.encoder import ENCODER_FOLDER, TextEncoder
from ..search.pointer.vocabulary import Vocabulary
from .model_card import public_name
from .remote_code import AUTO_MAP, write_code

_HEADS = {"lm_head.weight", "lm_head.bias", "score.weight"}
_GET_IT_AGAIN = "Copy or download it again, or load an earlier checkpoint of the run."
_UPLOAD_ARGUMENTS = ("commit_message", "commit_description", "create_pr", "private", "token", "revision", "tags")


def read_saved_json(name: Any, filename: str, arguments: dict[str, Any], way_out: str) -> Any:
    """A file of the checkpoint that `from_pretrained(name, **arguments)` loaded, or None if it has no such file."""
    if name is None or Path(name).is_file():
        return None
    options = {key: arguments[key] for key in (*HUB_ARGUMENTS, "revision", "subfolder") if key in arguments}
    path = cached_file(name, filename, _raise_exceptions_for_missing_entries=False, **options)
    try:
        return None if path is None else json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise OSError(f"{path} is damaged ({error}). {way_out}") from error


class StacksPreTrainedModel(PreTrainedModel):
    base_model_prefix = "model"
    _supports_sdpa = True
    supports_gradient_checkpointing = True

    def __init__(self, config: StacksConfig) -> None:
        # `from_pretrained` sets its overrides on a config that has already been checked.
        config.validate()
        super().__init__(config)
        self._given_warnings: set[str] = set()

    def post_init(self) -> None:
        # transformers collects these from direct children only, and the stock models lie deeper.
        stock = [module for module in self.modules() if isinstance(module, PreTrainedModel) and module is not self]
        self._no_split_modules = {name for module in stock for name in module._no_split_modules or ()}
        super().post_init()

    def activation_checkpointing_enable(
        self, activation_checkpointing_kwargs: dict[str, Any] | None = None, *args: Any, **kwargs: Any
    ) -> None:
        options = {"use_reentrant": False, **(activation_checkpointing_kwargs or {})}
        if options["use_reentrant"]:
            raise ValueError(
                "Reentrant checkpointing loses the gradients of the prompt's keys and values. Set `use_reentrant` to "
                "False, or leave it out."
            )
        super().activation_checkpointing_enable(options, *args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        """Only this package's own layers come here: the stock blocks initialise themselves."""
        if type(module) is nn.Embedding:
            # As large as a node, so that neither drowns the other where they are added or attended to together.
            init.normal_(module.weight, std=1.0)
        elif isinstance(module, nn.Linear | nn.Embedding | Vocabulary):
            module.reset_parameters()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, except that a checkpoint which lacks weights is refused rather than filled at random."""
        refuse_quantising(kwargs)
        kwargs = {name: value if name == "state_dict" else plain_values(value) for name, value in kwargs.items()}
        wants_info = kwargs.pop("output_loading_info", False)
        try:
            loaded: Any = super().from_pretrained(
                pretrained_model_name_or_path, *args, output_loading_info=True, **kwargs
            )
        except SafetensorError as error:
            raise OSError(
                f"The weights in {pretrained_model_name_or_path} are damaged ({error}). {_GET_IT_AGAIN}"
            ) from error
        model, info = loaded
        # transformers falls back on the defaults if this file is damaged, and so would lose the saved U.
        read_saved_json(pretrained_model_name_or_path, GENERATION_CONFIG_NAME, kwargs, _GET_IT_AGAIN)
        model._tidy_generation_config()
        for module in model.modules():
            # After one call in eval mode, bitsandbytes would keep to a CPU kernel that passes no gradient.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = False

        # A checkpoint of another class has another head, or none.
        saved_as = model.config.architectures or ()
        is_other_class = bool(saved_as) and not {base.__name__ for base in cls.__mro__} & set(saved_as)
        new_heads = _HEADS if is_other_class else {"score.weight"} if pretrained_model_name_or_path is None else set()
        problems = {
            "lacks": set(info["missing_keys"]) - new_heads,
            "has no place for": set(info["unexpected_keys"]) - _HEADS,
            "has non-finite values in": {
                name for name, weight in model.named_parameters() if not (weight.is_meta or weight.isfinite().all())
            },
        }
        for problem, names in problems.items():
            if names:
                raise OSError(
                    f"The checkpoint in {pretrained_model_name_or_path} is damaged, or does not fit its config: it "
                    f"{problem} {len(names)} weight(s), such as {min(names)}. {_GET_IT_AGAIN}"
                )
        return (model, info) if wants_info else model

    def _tidy_generation_config(self) -> None:
        """transformers copies the overrides of `from_pretrained` into it."""
        if self.can_generate():
            make_shareable(self.generation_config)


class SearchTransformerPreTrainedModel(StacksPreTrainedModel):
    config: SearchTransformerConfig
    config_class = SearchTransformerConfig

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return cls._from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        except LegacyCheckpoint:
            return legacy_class(cls).from_pretrained(pretrained_model_name_or_path, *args, **kwargs)

    @classmethod
    def _from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(name, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.config.encoder_name is not None and name is not None:
            options = {key: kwargs[key] for key in (*HUB_ARGUMENTS, "revision") if key in kwargs}
            subfolder = posixpath.join(kwargs.get("subfolder") or "", ENCODER_FOLDER)
            if read_saved_json(name, CONFIG_NAME, {**options, "subfolder": subfolder}, _GET_IT_AGAIN) is None:
                raise OSError(f"The checkpoint in {name} lacks the folder of its encoder, {subfolder}. {_GET_IT_AGAIN}")
            model.base_model.searcher.use_encoder(TextEncoder(name, subfolder=subfolder, **options))
        return loaded

    def _vocabularies(self) -> list[Vocabulary]:
        """An adapter has a copy of its own."""
        return [module for module in self.modules() if isinstance(module, Vocabulary)]

    def lexicon(self) -> Lexicon:
        """What `read_vocabulary` stored."""
        return self.base_model.searcher.lexicon()  # type: ignore[operator, union-attr]

    def read_vocabulary(self, tokenizer: Any, prompts: Iterable[str] = (), answers: Iterable[str] = ()) -> None:
        """Store the tokenizer in a pointer search, which cuts its prompts into facts and words as text.

        Args:
            prompts: Some of the training prompts, to find the wording that they share. A model that knows that keeps
                it, and a tokenizer from `build_tokenizer` brings it along.
            answers: Those of the `prompts`, to find the labels that are written and never copied. They are added to the
                model's, and to those that such a tokenizer brings.
        """
        if not self.config.has_pointers:
            raise ValueError("This model matches no words, so it has no use for `read_vocabulary`. Leave it out.")
        if len(tokenizer) > self.config.vocab_size:
            raise ValueError(
                f"The tokenizer has {len(tokenizer)} tokens, but the model's `vocab_size` is {self.config.vocab_size}. "
                "Use the model's own tokenizer, or call `resize_token_embeddings`."
            )
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(f"A {type(tokenizer).__name__} cannot be stored. Use one that has a `tokenizer.json`.")
        known = self.base_model.searcher.vocabulary()  # type: ignore[operator, union-attr]
        prompts = list(prompts)
        labels = {*label_words(prompts, answers, min_rows=10), *tokenizer.init_kwargs.get("label_words", ())}
        quiet = (
            (known and known.common_words)
            or tokenizer.init_kwargs.get("common_words")
            or common_words(prompts, min_rows=10)
        )
        plain = {**json.loads(tokenizer.backend_tokenizer.to_str()), "truncation": None, "padding": None}
        fact_words, tables, earlier = known.arguments[2:] if known else ((), None, ())
        lexicon = Lexicon(json.dumps(plain), quiet, fact_words, tables, list(labels.union(earlier)))
        for vocabulary in self._vocabularies():
            vocabulary.store(lexicon)

    def load_facts(self, facts: Any, tokenizer: Any = None, *, add: bool = False, **options: Any) -> Self:
        """Give a pointer search facts that all its prompts share. They are not saved with the model.

        Args:
            facts: A file, a `datasets.Dataset`, or a list of sentences or of rows. None takes the facts away.
            tokenizer: Needed if the model has not read its own yet.
            add: Keep the facts that it has, and do not replace them.
            options: `header`, `encoding`, `cache_dir` and `progress`, which `docs/facts.md` explains.
        """
        searcher: Any = self.base_model.searcher
        if not self.config.has_pointers:
            raise ValueError("A latent search reads its prompt alone. For shared facts, use `action_space='pointer'`.")
        if self.config.searches_forward or self.config.brackets_are_facts:
            raise ValueError("Shared facts cannot go with `searches_forward` or `brackets_are_facts`. Leave those out.")
        if tokenizer is not None and searcher.vocabulary() is None:
            self.read_vocabulary(tokenizer)
        if facts is None:
            searcher.use_facts(None)
            return self
        try:
            # By its name, since the code that a checkpoint carries has no readers of files.
            indexing = import_module("search_transformer.data.fact_index")
        except ModuleNotFoundError as error:
            raise ImportError("`load_facts` needs the search-transformer package. Install it.") from error
        earlier = searcher.shared() if add else None
        sizes = self.config.fact_length, self.config.link_length, self.lexicon().tables or []
        searcher.use_facts(indexing.index_facts(facts, earlier and earlier.corpus, *sizes, **options))
        return self

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        self.base_model.searcher.resize(embeddings.num_embeddings)  # type: ignore[operator]
        return embeddings

    def save_pretrained(self, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:
        """As in transformers. The folder also gets the model's code, for `trust_remote_code=True`."""
        if Path(save_directory).is_file():
            raise NotADirectoryError(f"{save_directory} is a file. Name a folder to save the model in.")
        self.config.update({"auto_map": dict(AUTO_MAP)})
        self._tidy_generation_config()
        upload = None
        if kwargs.pop("push_to_hub", False):
            given = {key: kwargs.pop(key) for key in ("repo_id", *_UPLOAD_ARGUMENTS) if key in kwargs}
            upload = {"repo_id": Path(save_directory).name, **given}
        if (name := self.config.encoder_name) is not None:
            # Loaded first, since the config that is saved must not give a folder's path away.
            self.base_model.searcher.encoder()  # type: ignore[operator, union-attr]
            self.config.encoder_name = public_name(name)
        try:
            super().save_pretrained(save_directory, *args, **kwargs)
        finally:
            self.config.encoder_name = name
        if self.should_save_on_this_rank(args[0] if args else kwargs.get("is_main_process", True)):
            self._save_extras(save_directory)
            if upload is not None:
                self.push_to_hub(**upload)

    def _save_extras(self, folder: str | os.PathLike) -> None:
        write_code(folder)
        if self.config.encoder_name is not None:
            self.base_model.searcher.encoder().save(Path(folder, ENCODER_FOLDER))  # type: ignore[operator, union-attr]
