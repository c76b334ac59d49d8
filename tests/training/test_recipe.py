import re
from collections import Counter

import pytest
import torch

from helpers import tiny_config
from search_transformer import SearchTrainingArguments, SearchTransformerForCausalLM
from search_transformer.tasks import get_task
from search_transformer.training.curriculum import ColumnCurriculum, ShortFirst, TaskCurriculum
from search_transformer.training.optimizer import MuonWithAdamW, build_optimizer
from search_transformer.training.wording import one_wording


def test_the_optimiser_takes_the_steps_of_torchs_muon_and_adamw():
    shapes = [(12, 8), (12, 8), (8, 20), (5,)]
    ours, theirs = ([torch.nn.Parameter(torch.ones(shape)) for shape in shapes] for _ in range(2))
    options = {"lr": 0.05, "weight_decay": 0.1}
    optimizers = [
        MuonWithAdamW([{"params": ours[:3], "muon_momentum": 0.9}, {"params": ours[3:]}], **options),
        torch.optim.Muon(theirs[:3], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(theirs[3:], **options),
    ]
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()

    # torch orthogonalises in bfloat16, which limits the agreement.
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine - other).norm() < 0.03 * (other - 1).norm()


def test_muon_takes_the_blocks_matrices_and_no_embedding_or_head(tmp_path):
    model = SearchTransformerForCausalLM(tiny_config(block_type="bert"))
    names = {weight: name for name, weight in model.named_parameters()}

    groups = build_optimizer(model, SearchTrainingArguments(str(tmp_path))).param_groups
    muon, adamw = ({names[weight] for weight in group["params"]} for group in groups)

    assert len(muon) + len(adamw) == len(names)
    assert {"model.output.blocks.encoder.layer.0.output.dense.weight", "model.searcher.expansion.action.weight"} <= muon
    assert {
        "lm_head.weight",
        "model.embed_tokens.weight",
        "model.output.blocks.embeddings.position_embeddings.weight",
    } <= adamw


def test_a_level_opens_once_the_newest_is_learned_and_no_sooner():
    curriculum = TaskCurriculum(get_task("chains"), size=2, threshold=0.88, seed=0, level=1)
    for _ in range(100):
        curriculum.update(correct=17, total=20)
    assert curriculum.level == 1

    curriculum.update(correct=100, total=100)
    assert (curriculum.level, curriculum.node_budget()) == (2, 3)
    curriculum.update(correct=10_000, total=10_000)
    assert curriculum.level == 2


def test_a_task_draws_training_problems_of_the_levels_size_with_any_number_of_hops():
    task = get_task("chains")
    draws = [TaskCurriculum(task, size=12, threshold=0.88, seed=0, level=4).draw(index) for index in range(1000)]

    hops = Counter(row["difficulty"] for row, _ in draws)
    assert set(hops) == {1, 2, 3, 4}
    assert hops[4] == sum(newest for _, newest in draws) == pytest.approx(475, abs=50)
    assert {(row["prompt"].count(","), task.split_of(row)) for row, _ in draws} == {(8, "train")}


def test_some_steps_replay_a_smaller_size_with_its_own_budget():
    curriculum = TaskCurriculum(get_task("chains"), size=12, threshold=0.88, seed=0, level=4, replay=0.4)
    sizes = Counter()
    for step in range(1000):
        budget, (row, newest) = curriculum.begin_step(step), curriculum.draw(step)
        size = row["prompt"].count(",") // 2
        assert (budget, newest) == (size + 1, row["difficulty"] == 4)
        sizes[size] += 1

    assert sizes == pytest.approx({1: 100, 2: 100, 3: 100, 4: 700}, abs=40)
    assert curriculum.node_budget() == 5


def test_a_column_opens_its_rows_in_order():
    curriculum = ColumnCurriculum([{"size": size} for size in (9, 2, 5, 2, 9)], "size", threshold=0.88, seed=0)
    curriculum.level = 2

    assert {(row["size"], newest) for row, newest in map(curriculum.draw, range(50))} == {(2, False), (5, True)}
    with pytest.raises(ValueError, match=r"Row 1.*'size' must hold an integer"):
        ColumnCurriculum([{"size": 1}, {}], "size", threshold=0.88, seed=0)


def test_the_short_rows_come_first_and_all_rows_in_the_end():
    lengths = [index % 50 for index in range(10_000)]
    curriculum = ShortFirst(
        [{"length": each} for each in lengths], lengths, 1.0, seed=0, progress=lambda step: step / 100
    )

    def longest(step):
        curriculum.begin_step(step)
        return max(curriculum.draw(index)[0]["length"] for index in range(300))

    assert [longest(step) for step in (0, 50, 100, 1000)] == [4, 16, 49, 49]


def denied_rows(count=2400):
    wordings = ["Is {} tall?", "Is {} not tall?", "Would you say that {} is tall?", "Would you deny that {} is tall?"]
    return [{"prompt": f"Al is not tall. {wordings[index % 4].format(f'name{index}')}"} for index in range(count)]


def drawn_wordings(curriculum, step):
    curriculum.begin_step(step)
    return Counter(re.sub(r"\d+", "", curriculum.draw(index)[0]["prompt"]) for index in range(400))


def test_one_wording_comes_first_and_all_in_the_end():
    curriculum = ShortFirst(denied_rows(), [1] * 2400, 0.9, seed=0, progress=lambda step: step / 100)

    first, halfway, last = (drawn_wordings(curriculum, step) for step in (0, 50, 100))

    assert len(first) == 1 and 300 < halfway[next(iter(first))] < 350
    assert len(last) == 4 and max(last.values()) < 130


def test_a_wording_is_favoured_only_until_it_is_learned():
    curriculum = ShortFirst(denied_rows(), [1] * 2400, 0.9, seed=0, progress=lambda step: 0)

    for correct, num_wordings in ((500, 1), (1000, 4)):
        curriculum.update(correct, 1000)
        assert len(drawn_wordings(curriculum, 0)) == num_wordings
        assert curriculum.draw(0)[1] == (num_wordings == 1)


@pytest.mark.parametrize("row", [{"prompt": "Al is tall. Is name{} tall?"}, {"text": "Is {} tall?"}])
def test_names_and_plain_text_are_no_wording(row):
    rows = [{key: text.format(index % 10) for key, text in row.items()} for index in range(1000)]

    assert one_wording(rows, range(1000), 1) == []


@pytest.mark.parametrize("count, kept", [(800, 0), (1200, 600), (2400, 600)])
def test_no_wording_has_so_few_rows_that_they_would_be_learned_by_heart(count, kept):
    assert len(one_wording(denied_rows(count), range(count), 500)) == kept
