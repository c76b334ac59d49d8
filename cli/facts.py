"""The flags for facts that all prompts share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from search_transformer.configuration.legacy import refuse_legacy
from search_transformer.configuration.values import option
from search_transformer.data.chats import all_turns
from search_transformer.data.fact_index import index_facts
from search_transformer.data.rows import PLACE
from search_transformer.data.store import RowStore
from search_transformer.facts import Corpus
from search_transformer.facts.ranking import best_facts
from search_transformer.tokenization.context import with_context

# For a baseline. Their names are spelled, which makes its prompts long.
BASELINE_DEFAULTS = {"num_found_facts": 12, "max_position_embeddings": 4096}
# Each step of a search costs as much as all that its batch has fetched.
SEARCH_DEFAULTS = {"per_device_eval_batch_size": 32}


@dataclass
class FactsArguments:
    facts_file: list[str] | None = option("Facts that all prompts share: text, or a table. One file or several.")
    facts_header: bool | None = option("Whether a table's first row names its columns. By default that is found out.")
    facts_encoding: str | None = option("That of the facts, if it is not UTF-8, UTF-16 or Windows-1252.")

    def give_facts(self, model: Any, tokenizer: Any, progress: bool = True) -> None:
        """A search loads them. A baseline gets some with each row, from `rows_for`."""
        if self.facts_file is None:
            if self.facts_header is not None or self.facts_encoding is not None:
                raise ValueError("--facts_header and --facts_encoding have no effect without --facts_file. Add it.")
            if getattr(model.config, "num_found_facts", 0):
                raise ValueError("This model was trained with shared facts, and has none. Name them with --facts_file.")
        elif getattr(model, "is_backbone_alone", False) or getattr(model.config, "num_found_facts", None) == 0:
            raise ValueError("--facts_file needs a pointer search, or a baseline trained on facts from scratch.")
        elif hasattr(model, "search"):
            refuse_legacy(model.config, "search shared facts")
            model.load_facts(self._paths, tokenizer, **self._reading, progress=progress)

    def rows_for(self, model: Any, rows: Iterable[Mapping[str, Any]] | None) -> Any:
        """For a baseline, each prompt follows the facts that BM25 finds for it, with the best last."""
        if not rows or not (count := getattr(model.config, "num_found_facts", 0)):
            return rows

        def with_facts(row: Mapping[str, Any]) -> dict[str, Any]:
            prompt = row["prompt"]
            found = best_facts(self._corpus, prompt if isinstance(prompt, str) else prompt[-1]["content"], count)
            facts = {"facts": list(map(self._corpus.text, reversed(found)))}
            return {**row, "prompt": with_context(prompt, facts, row[PLACE])}

        return RowStore(map(with_facts, all_turns(rows)))

    @property
    def _paths(self) -> list[Path]:
        return list(map(Path, self.facts_file or ()))

    @property
    def _reading(self) -> dict[str, Any]:
        return {"header": self.facts_header, "encoding": self.facts_encoding}

    @cached_property
    def _corpus(self) -> Corpus:
        return index_facts(self._paths, **self._reading)
