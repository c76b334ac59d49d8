import copy

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer

from backbones import tiny_backbone
from helpers import scramble_pointers, scrambled
from search_transformer import DataCollatorForSearch, SearchTransformerForCausalLM, build_tokenizer
from search_transformer.tasks import get_task
from search_transformer.training import SearchDPOTrainer, SearchGRPOTrainer

TASK = get_task("chains")
ROWS = [*TASK.held_out("train", 2, 1), *TASK.held_out("train", 2, 2)]
PAIRS = [{"prompt": row.prompt, "chosen": row.completion, "rejected": f"{row.completion} , ?"} for row in ROWS]
TOKENIZER = build_tokenizer(ROWS, min_rows=1)
COMMON = {"max_steps": 1, "bf16": False, "logging_steps": 1, "disable_tqdm": True, "save_strategy": "no"}
COMMON |= {"learning_rate": 1e-3, "dataloader_pin_memory": False}
each_action_space = pytest.mark.parametrize("action_space", ["latent", "pointer", "pointer on a backbone"])


def new_model(action_space):
    ids = {"eos_token_id": TOKENIZER.eos_token_id, "prompt_end_token_id": None}
    if action_space == "pointer on a backbone":
        backbone = tiny_backbone(vocab_size=len(TOKENIZER), eos_token_id=TOKENIZER.eos_token_id)
        model = SearchTransformerForCausalLM.from_backbone(
            backbone, action_space="pointer", hidden_size=16, max_nodes=99
        )
        return scramble_pointers(model, model.model.searcher.parameters(), TOKENIZER)
    return scrambled(action_space, TOKENIZER, vocab_size=len(TOKENIZER), **ids)


def dpo(model, folder, rows=PAIRS, kind=SearchDPOTrainer, reference=None, peft_config=None, **arguments):
    rows, args = Dataset.from_list(rows), DPOConfig(str(folder), **{**COMMON, **arguments})
    return kind(model, reference, args, None, rows, rows, TOKENIZER, peft_config=peft_config)


def grpo(model, folder, reward=TASK.score, kind=SearchGRPOTrainer, **arguments):
    sizes = {"per_device_train_batch_size": 16, "num_generations": 4, "max_completion_length": 2}
    args = GRPOConfig(str(folder), **{**COMMON, **sizes, **arguments})
    rows = Dataset.from_list([{"prompt": row.prompt} for row in ROWS])
    return kind(model, reward, args, train_dataset=rows, processing_class=TOKENIZER)


def log_prob(model, prompt, completion):
    batch = DataCollatorForSearch(TOKENIZER)([{"prompt": prompt, "completion": completion}])
    return -model.eval()(**batch).lm_loss.item() * int((batch["labels"] != -100).sum())


def watch_prompts(model):
    searched, plant = set(), model.model.searcher.plant

    def watched(prompt, mask, ids):
        searched.update(TOKENIZER.decode(row[kept]) for row, kept in zip(ids, mask, strict=True))
        return plant(prompt, mask, ids)

    model.model.searcher.plant = watched
    return searched


@each_action_space
@pytest.mark.parametrize("case", ["plain", "chats", "precomputed", "adapter"])
def test_dpo_scores_answers_as_the_model_does_and_comes_to_prefer_the_chosen(action_space, case, tmp_path):
    model, roles = new_model(action_space), {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    chats = [{name: [{"role": roles[name], "content": text}] for name, text in row.items()} for row in PAIRS]
    expected = sum(log_prob(model, row["prompt"], row["chosen"]) for row in PAIRS) / len(PAIRS)
    options = {
        "precompute_ref_log_probs": case == "precomputed",
        "peft_config": LoraConfig() if case == "adapter" else None,
    }
    trainer = dpo(model, tmp_path, chats if case == "chats" else PAIRS, max_steps=2, **options)
    searched = watch_prompts(model)

    trainer.evaluate()
    before = trainer.state.log_history[-1]
    trainer.train()
    trainer.evaluate()

    assert before["eval_logps/chosen"] == pytest.approx(expected, rel=1e-4)
    assert trainer.state.log_history[0]["rewards/margins"] == pytest.approx(0, abs=1e-4)
    assert trainer.state.log_history[-1]["eval_rewards/margins"] > 0
    assert searched == {row.prompt for row in ROWS}


@each_action_space
def test_grpo_follows_the_probabilities_that_it_sampled_from_and_trains_the_search(action_space, tmp_path):
    model, seen = new_model(action_space), []
    before, searched = copy.deepcopy(model), watch_prompts(model)

    def reward(prompts, completion_ids, **_):
        seen.extend(zip(prompts, completion_ids, strict=True))
        return [float(ids[0]) for ids in completion_ids]

    trainer = grpo(model, tmp_path, reward, temperature=0.7, max_completion_length=1)
    trainer.train()

    logits = torch.cat([before(**TOKENIZER(p, return_tensors="pt"), logits_to_keep=1).logits[:, 0] for p, _ in seen])
    entropy = torch.distributions.Categorical(logits=logits / 0.7).entropy().mean().item()
    assert trainer.state.log_history[0]["entropy"] == pytest.approx(entropy, rel=1e-3)
    assert searched == {row.prompt for row in ROWS}
    old = dict(before.named_parameters())
    changed = [name for name, weight in model.named_parameters() if not weight.cpu().equal(old[name])]
    changed = {name.split(".")[2] for name in changed if "searcher" in name}
    assert {"expansion", "transition"} <= changed


def test_a_tasks_score_is_a_reward(tmp_path):
    (reward,) = grpo(new_model("pointer"), tmp_path).reward_funcs
    prompts, completions = [ROWS[0].prompt] * 2, [f" {ROWS[0].completion}", "?"]
    as_chats = ([[{"content": text}] for text in texts] for texts in (prompts, completions))

    assert reward(prompts, completions, trainer_state=None) == reward(*as_chats) == [1.0, 0.0]


@each_action_space
def test_trls_own_trainers_stop_before_they_score_an_answer(action_space, tmp_path):
    model = new_model(action_space)

    with pytest.raises(ValueError, match="SearchDPOTrainer"):
        dpo(model, tmp_path, kind=DPOTrainer, reference=copy.deepcopy(model)).evaluate()
    with pytest.raises(ValueError, match="SearchGRPOTrainer"):
        grpo(new_model(action_space), tmp_path, lambda prompts, **_: [0.0] * len(prompts), GRPOTrainer).train()


@pytest.mark.parametrize(
    ("make", "option"), [(dpo, {"max_length": 5}), (grpo, {"use_vllm": True}), (grpo, {"beta": 0.1})]
)
def test_options_that_would_lose_tokens_or_the_search_raise(make, option, tmp_path):
    with pytest.raises(ValueError, match=next(iter(option))):
        make(new_model("latent"), tmp_path, **option)


def test_grpo_reads_a_column_of_facts_before_the_prompt(tmp_path):
    rows = Dataset.from_list([{"facts": ["v1 v2."], "prompt": "? v1"}] * 4)
    model = new_model("latent")

    trainer = SearchGRPOTrainer(model, TASK.score, GRPOConfig(str(tmp_path), **COMMON), rows, {"a": rows}, TOKENIZER)

    assert trainer.train_dataset[0]["prompt"] == trainer.eval_dataset["a"][0]["prompt"] == "v1 v2. ? v1"
