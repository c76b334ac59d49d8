"""Train the model of `search-transformer train` on prompt/completion pairs, with the stock `Trainer`.

python examples/train_on_pairs.py --train_file train.jsonl --output_dir runs/pairs --max_steps 500
"""

from dataclasses import dataclass, field

from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed

from search_transformer import (
    DataCollatorForSearch,
    SearchTransformerConfig,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer.data import read_rows
from search_transformer.tokenization import prepare_tokenizer


@dataclass
class DataArguments:
    train_file: str = field(metadata={"help": "JSON Lines with `prompt` and `completion`."})


def main() -> None:
    parser = HfArgumentParser((DataArguments, TrainingArguments))
    # The collator reads the text columns, which Trainer would otherwise drop.
    parser.set_defaults(remove_unused_columns=False, learning_rate=2e-3, per_device_train_batch_size=16)
    data_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    rows = read_rows(data_args.train_file)
    tokenizer = build_tokenizer(rows, "word_bytes")
    model = SearchTransformerForCausalLM(
        SearchTransformerConfig(action_space="pointer", **prepare_tokenizer(tokenizer))
    )
    model.read_vocabulary(tokenizer)

    collator = DataCollatorForSearch(tokenizer)
    trainer = Trainer(model, training_args, collator, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
