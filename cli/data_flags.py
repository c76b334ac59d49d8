"""The flags that say how to read data, which all commands share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from search_transformer.configuration.checks import check_integer
from search_transformer.configuration.values import option
from search_transformer.data.columns import Columns
from search_transformer.data.files import to_rows
from search_transformer.data.named_datasets import NamedDataset
from search_transformer.data.rows import PLACE, Row
from search_transformer.data.sources import path_records
from search_transformer.tokenization import build_tokenizer
from search_transformer.tokenization.build import MIN_ROWS
from search_transformer.tokenization.codec import refuse_blanks

VALIDATION_NAME = "_validation.jsonl"
PROMPT_HASHES_NAME = "_training_prompts.npy"


@dataclass
class DataArguments:
    dataset_name: str | None = option("A data set on the Hub, or a folder laid out as one, in place of files.")
    dataset_config: str | None = option("Which of its configs.")
    sheet_name: str | None = option("Which sheet of a workbook, if several hold rows.")
    encoding: str | None = option("That of text files which are not UTF-8, UTF-16 or Windows-1252, such as shift_jis.")
    prompt_column: str | None = option("The column of prompts, if it has none of the usual names.")
    context_column: str | None = option('The column of facts that stand before each prompt, likewise. "" reads none.')

    def __post_init__(self) -> None:
        if self.dataset_config and not self.dataset_name:
            raise ValueError("--dataset_config has no effect without --dataset_name. Add it.")

    @cached_property
    def dataset(self) -> NamedDataset:
        return NamedDataset(str(self.dataset_name), self.dataset_config, self.encoding)

    def read(
        self, path: str | None, split: str, columns: Columns, integer_columns: Sequence[str] = ()
    ) -> Iterator[Row]:
        """The rows of the file, or with no file those of the data set's `split`."""
        if path is None:
            name, records = str(self.dataset_name), self.dataset.records(split, columns)
        else:
            name, records = path, path_records(path, columns, split, self.sheet_name, self.encoding)
        for row in to_rows(records, columns, "standard input" if name == "-" else name, integer_columns):
            # Encoding would refuse it too, but only after time is spent on the others.
            refuse_blanks(row, row[PLACE])
            yield row


@dataclass
class TrainingDataArguments(DataArguments):
    train_file: str | None = option("CSV, TSV, JSON, JSON Lines, Parquet, xlsx, text, or a saved `datasets` folder.")
    completion_column: str | None = option("The column of answers, if it has none of the usual names.")
    text_column: str | None = option("The column of plain text, to train on text with no prompts.")
    tokenizer_name_or_path: str | None = option("A saved or Hub tokenizer, in place of one built from the data.")
    tokenizer_kind: str | None = option(
        "The tokenizer to build from the data: word_bytes (the default for a pointer search), word (for other models), "
        "char or bpe."
    )
    tokenizer_phrases: list[str] | None = option("Regular expressions. A word tokenizer makes each match one token.")
    tokenizer_min_rows: int | None = option("A word from fewer rows is spelled, and not stored in the tokenizer (10).")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer_min_rows is not None:
            check_integer("tokenizer_min_rows", self.tokenizer_min_rows, minimum=1)
        if self.train_file and self.dataset_name:
            raise ValueError("Name the training rows once: with --train_file or with --dataset_name.")

    def new_tokenizer(
        self,
        texts: Iterable,
        vocab_size: int | None = None,
        kind: str = "word",
        phrases: Sequence[str] = (),
        min_rows: int = MIN_ROWS,
    ) -> PreTrainedTokenizerBase:
        """The last three are defaults, and that of `phrases` goes with that of `kind` alone."""
        phrases = self.tokenizer_phrases or (() if self.tokenizer_kind else phrases)
        min_rows = min_rows if self.tokenizer_min_rows is None else self.tokenizer_min_rows
        return build_tokenizer(texts, self.tokenizer_kind or kind, vocab_size, phrases, min_rows)

    def refuse_new_tokenizer(self, name: str, *others: str) -> None:
        """The tokenizer of `name` is used, so the flags that shape a new one, and `others`, must be unset."""
        for flag in ("tokenizer_kind", "tokenizer_phrases", "tokenizer_min_rows", *others):
            if getattr(self, flag) is not None:
                raise ValueError(f"--{flag} is for a new tokenizer, but that of {name} is used. Leave it out.")

    @property
    def columns(self) -> Columns:
        return Columns(self.prompt_column, self.completion_column, self.text_column, context=self.context_column)
