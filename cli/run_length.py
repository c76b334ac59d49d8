"""How long `train` goes on when it is not told, and what it says when it has ended."""

from typing import Any

from search_transformer import SearchTrainer, SearchTrainingArguments
from search_transformer.evaluation.advice import advice_on
from search_transformer.training import checkpoints
from search_transformer.training.run_directory import checkpoint_to_resume
from search_transformer.training.run_state import RunState

from .training_data import TrainingData

# A pointer search may sit at its guess for some hundreds of steps, and then jump.
_PATIENCE_STEPS = 500


def interrupted_run(args: SearchTrainingArguments) -> dict[str, Any] | None:
    """The saved `RunState` that training would resume from."""
    checkpoint = checkpoint_to_resume(args)
    state = {} if checkpoint is None else checkpoints.read_state(checkpoint) or {}
    return state.get("stateful_callbacks", {}).get(RunState.__name__)


def length_defaults(args: SearchTrainingArguments, data: TrainingData) -> dict[str, Any]:
    """Validation ends a run that has no length. An interrupted run keeps the rule that it began with."""
    if (run := interrupted_run(args)) is not None:
        is_patient = run.get("convergence") is not None
    else:
        is_patient = bool(data.validation) and not args.is_length_given and not args.against_patience()
    return {"patience_steps": _PATIENCE_STEPS} if is_patient else {}


def closing_words(trainer: SearchTrainer, data: TrainingData) -> list[str]:
    lines, state = [], trainer.state
    if (convergence := trainer._run.convergence) is not None and convergence.decayed == 1:
        best = state.best_model_checkpoint and f"the best, those of step {state.best_global_step:,}"
        lines.append(
            f"Stopped after {state.global_step:,} steps, since validation had stopped improving. The weights kept are "
            f"{best or 'the last'}. --patience_steps or --max_steps trains for longer."
        )
    if advice := advice_on(trainer.model, data.tokenizer, data.validation or [], data.train, data.task):
        lines.append(advice)
    return lines
