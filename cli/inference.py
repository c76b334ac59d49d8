"""What `generate` and `evaluate` share."""

from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerBase, set_seed

from search_transformer.configuration.checks import check_integer
from search_transformer.configuration.values import option
from search_transformer.tasks import Example, Task, get_task

from .data_flags import DataArguments
from .facts import FactsArguments
from .loading import best_device, load_model, load_tokenizer


@dataclass
class InferenceArguments(DataArguments, FactsArguments):
    model_name_or_path: str | None = option("A run's output_dir, a checkpoint folder, or a model on the Hub.")
    test_file: str | None = option("Rows in any format that `train` reads. `-` is standard input.")
    task: str | None = option("A built-in task. Without a file, it makes problems that training never uses.")
    task_size: int | None = option("The size of those problems. By default the task's own.")
    split: str = option("Which split of a data set, or which of a task's problems: validation or test.", "test")
    num_examples: int | None = option("How many problems the task makes.")
    utility_threshold: float | None = option("U. By default the model's own; inf runs to max_nodes.")
    max_nodes: int | None = option("The most nodes in a search. By default the model's own.")
    nodes_per_step: int | None = option("The most nodes in one step of a pointer search. By default the model's own.")
    search_strategy: str | None = option("learned, depth_first, breadth_first, best_first or random.")
    max_depth: int | None = option("The furthest that a node may be from the root. By default the model's own.")
    max_children: int | None = option("The most children of a node. By default the model's own.")
    num_votes: int = option("Sample this many searches for each prompt, and take the commonest answer.", 1)
    num_beams: int | None = option("Of a beam search over the answer. By default the model's own.")
    max_new_tokens: int | None = option("The most tokens in an answer. By default the model's own.")
    allowed_answers: list[str] | None = option("Each answer is one of these.")
    do_sample: bool = option("Sample nodes and tokens, rather than take the likeliest.", False)
    batch_size: int = option("Prompts to answer at once.", 128)
    seed: int = option("For sampling, and for the task's problems.", 0)
    disable_tqdm: bool = option("Hide the progress bars.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        minimums = {"batch_size": 1, "num_votes": 1, "num_beams": 1, "seed": 0, "task_size": 1, "num_examples": 1}
        for name, minimum in minimums.items():
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), minimum)
        if self.test_file and self.dataset_name:
            raise ValueError("Name the rows once: with a file or with --dataset_name.")
        if (self.task is None or self.has_rows) and (self.task_size is not None or self.num_examples is not None):
            raise ValueError("--task_size and --num_examples apply only to the problems that --task makes.")

    @property
    def has_rows(self) -> bool:
        return bool(self.test_file or self.dataset_name)

    def get_task(self) -> Task | None:
        return None if self.task is None else get_task(self.task)

    def problems(self, task: Task, per_difficulty: int) -> list[Example]:
        size = task.default_size if self.task_size is None else self.task_size
        count = per_difficulty * size if self.num_examples is None else self.num_examples
        return task.held_out(self.split, count, size, self.seed)

    def load(self) -> tuple[Any, PreTrainedTokenizerBase]:
        model = load_model(self.model_name_or_path).to(best_device())
        for name in ("max_depth", "max_children"):
            if (value := getattr(self, name)) is not None:
                if not hasattr(model, "search"):
                    raise ValueError(f"A baseline has no search, so --{name} has no effect. Leave it out.")
                setattr(model.config, name, value)
        set_seed(self.seed)
        tokenizer = load_tokenizer(str(self.model_name_or_path))
        self.give_facts(model, tokenizer, not self.disable_tqdm)
        return model, tokenizer

    def options(self) -> dict[str, Any]:
        search = "utility_threshold", "max_nodes", "nodes_per_step", "search_strategy", "num_votes"
        return {
            name: getattr(self, name)
            for name in (*search, "num_beams", "max_new_tokens", "allowed_answers", "do_sample", "batch_size")
        }
