import random

import pytest

from search_transformer.tasks import Example, Task, get_task, register_task

CHAINS = get_task("chains")


def test_the_verifier_follows_the_prompt_and_not_the_completion():
    example = {"prompt": "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9", "completion": "v8"}

    assert CHAINS.score(example, " v17") is True
    assert not any(CHAINS.score(example, wrong) for wrong in ("v8", "v3", "v17 v17", ""))


@pytest.mark.parametrize(("difficulty", "size"), [(1, 1), (1, 12), (6, 12), (12, 12), (63, 63)])
def test_the_answer_lies_difficulty_hops_along_one_of_two_disjoint_chains(difficulty, size):
    example = CHAINS.sample(random.Random(size), difficulty=difficulty, size=size)
    *edges, (_, vertex) = (part.split() for part in example.prompt.split(" , "))
    successors = dict(edges)

    for _ in range(difficulty):
        vertex = successors[vertex]

    assert (vertex, example["difficulty"]) == (example["completion"], difficulty)
    assert vertex not in successors
    assert (len(edges), len({name for edge in edges for name in edge})) == (2 * size, 2 * size + 2)
    assert example == CHAINS.sample(random.Random(size), difficulty=difficulty, size=size)


def test_a_graph_belongs_to_one_split_whatever_its_order_or_its_question():
    for split in ("train", "validation", "test"):
        for example in CHAINS.held_out(split, 20, size=3):
            *edges, _ = example.prompt.split(" , ")
            assert CHAINS.split_of({"prompt": " , ".join([*reversed(edges), "? v0"])}) == split


@pytest.mark.parametrize(("difficulty", "size"), [(0, 3), (4, 3), (1, 64)])
def test_impossible_sizes_are_refused(difficulty, size):
    with pytest.raises(ValueError, match="1 <= difficulty <= size <= 63"):
        CHAINS.sample(random.Random(0), difficulty, size)


def test_a_users_task_can_be_registered(monkeypatch):
    class Echo(Task):
        def sample(self, rng, difficulty, size):
            word = str(rng.randrange(1000))
            return Example(prompt=word, completion=word, difficulty=difficulty)

        def score(self, example, answer):
            return answer == example["prompt"]

    monkeypatch.setattr("search_transformer.tasks.registry._TASKS", {"chains": CHAINS})
    with pytest.raises(ValueError, match=r"no task 'echo'.*chains"):
        get_task("echo")

    register_task("echo", Echo())

    train, test = ({row.prompt for row in get_task("echo").held_out(split, 300)} for split in ("train", "test"))
    assert not train & test
    with pytest.raises(ValueError, match="already"):
        register_task("chains", Echo())
