"""A model that was taught one hop of `chains` learns four by GRPO, from the task's verifier and with no answers.

    python examples/reproduce/rewards.py

An interrupted command keeps the models that it has finished.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig

import search_transformer_cli
from search_transformer.evaluation import evaluate_model
from search_transformer.evaluation.tables import markdown_table, percent, with_interval
from search_transformer.tasks import get_task
from search_transformer.training import SearchGRPOTrainer

TASK, SIZE, ANSWER_TOKENS = get_task("chains"), 4, 6
CONTROLS = ("one_step", "no_nodes", "shortcut")


def teach_one_hop(folder: Path, seed: int) -> None:
    flags = ["--task", "chains", "--task_size", 1, "--action_space", "pointer", "--max_steps", 120, "--seed", seed]
    if status := search_transformer_cli.main(["train", *map(str, flags), "--output_dir", str(folder)]):
        raise SystemExit(status)


def reward(weak: Path, folder: Path, seed: int, steps: int) -> None:
    prompts = [{"prompt": row.prompt} for row in TASK.held_out("train", 8 * steps, SIZE, seed)]
    config = GRPOConfig(
        str(folder),
        seed=seed,
        max_steps=steps,
        learning_rate=3e-3,
        per_device_train_batch_size=32,
        num_generations=4,
        max_completion_length=ANSWER_TOKENS,
        gradient_checkpointing=False,
        bf16=False,
        save_strategy="no",
    )
    trainer = SearchGRPOTrainer(str(weak), TASK.score, config, Dataset.from_list(prompts))
    trainer.train()
    trainer.save_model()


def scores(folder: Path, count: int) -> list[str]:
    model, tokenizer = (auto.from_pretrained(folder) for auto in (AutoModelForCausalLM, AutoTokenizer))
    rows = TASK.held_out("test", count, SIZE)
    report = evaluate_model(model, tokenizer, rows, TASK, CONTROLS, sweeps=False, max_new_tokens=ANSWER_TOKENS)
    controls = (percent(report["controls"][name]["accuracy"]) for name in CONTROLS)
    return [with_interval(report), f"{report['num_nodes']:.1f}", *controls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output_dir", type=Path, default=Path("runs/rewards"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--num_examples", type=int, default=400)
    args = parser.parse_args()

    rows = []
    for seed in args.seeds:
        before, after = (args.output_dir / f"seed_{seed}_{name}" for name in ("before", "after"))
        with redirect_stdout(sys.stderr):
            if not (before / "train_results.json").exists():
                teach_one_hop(before, seed)
            # The last file that saving writes.
            if not (after / "training_args.bin").exists():
                reward(before, after, seed, steps=300)
        rows += [[seed, name, *scores(folder, args.num_examples)] for name, folder in (("no", before), ("yes", after))]
    header = ["seed", "after GRPO", "accuracy", "nodes", *(name.replace("_", " ") for name in CONTROLS)]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
