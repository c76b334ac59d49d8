import random

import pytest

from search_transformer.tasks import Example, Task, get_task, register_task

CHAINS = get_task("chains")
NAMES = ["chains", "reachability", "arithmetic"]
each_task = pytest.mark.parametrize("task", [get_task(name) for name in NAMES], ids=NAMES)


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


@each_task
def test_a_problem_belongs_to_one_split_whatever_the_order_of_its_facts(task):
    for split in ("train", "validation", "test"):
        for example in task.held_out(split, 20, size=3):
            *facts, question = example.prompt.split(" , ")
            assert task.split_of({"prompt": " , ".join([*reversed(facts), question])}) == split


@each_task
def test_exactly_one_word_is_right_and_all_difficulties_have_equally_long_prompts(task):
    words, examples = list(task.texts(4)), task.held_out("train", 40, size=4)

    for example in examples:
        assert [word for word in words if task.score(example, word)] == [example.completion]
        assert set(example.prompt.split()) <= set(words)
    assert len({len(example.prompt.split()) for example in examples}) == 1


@each_task
def test_a_flip_changes_one_word_and_with_it_the_answer(task):
    rng = random.Random(0)
    for example in task.held_out("train", 100):
        flipped = task.flip(rng, example)

        assert sum(a != b for a, b in zip(example.prompt.split(), flipped.prompt.split(), strict=True)) == 1
        assert task.score(flipped, flipped.completion) and not task.score(flipped, example.completion)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("chains", 0.45, 0.55), ("reachability", 0.5, 0.7), ("arithmetic", 0.16, 0.24)]
)
def test_the_shortcut_does_little_better_than_a_guess_on_the_hardest_problems(name, low, high):
    task, rng = get_task(name), random.Random(0)
    examples = [task.sample(rng, task.default_size, task.default_size) for _ in range(1000)]

    assert low < sum(task.score(example, task.shortcut(example)) for example in examples) / 1000 < high


@pytest.mark.parametrize("difficulty", [1, 2, 4])
def test_the_way_forks_at_every_step_in_both_directions_and_the_candidates_look_alike(difficulty):
    example = get_task("reachability").sample(random.Random(difficulty), difficulty, size=4)
    *edges, (first, _, second, _, start) = (part.split() for part in example.prompt.split(" , "))

    def neighbours(vertex):
        return [b for a, b in edges if a == vertex], [a for a, b in edges if b == vertex]

    def view(vertex, depth):
        return [sorted(view(other, depth - 1) for other in side) for side in neighbours(vertex)] if depth else []

    paths = [[start]]
    for _ in range(difficulty):
        paths = [[*path, vertex] for path in paths for vertex in neighbours(path[-1])[0]]
    (way,) = (path for path in paths if path[-1] == example.completion)
    assert all(len(neighbours(vertex)[0]) > 1 for vertex in way[:-1])
    assert all(len(neighbours(vertex)[1]) > 1 for vertex in way[1:])
    assert view(first, 5) == view(second, 5)


def test_arithmetic_is_modular_and_its_answer_needs_difficulty_operations():
    task = get_task("arithmetic")
    assert task.score({"prompt": "x3 = x1 - x2 , x2 = x7 + x7 , x7 = 4 , x1 = 1 , ? x3"}, "3")

    def operations(program, name):
        return sum(operations(program, term) for term in program[name][::2]) + 1 if len(program[name]) == 3 else 0

    for example in task.held_out("train", 40):
        *statements, (_, asked) = (part.split() for part in example.prompt.split(" , "))
        assert operations({words[0]: words[2:] for words in statements}, asked) == example.difficulty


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
