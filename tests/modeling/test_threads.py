"""One model, called from several threads. Events order the threads, so nothing depends on timing."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import torch

from helpers import scrambled_model
from search_transformer import build_tokenizer
from search_transformer.evaluation import trace_search

IDS = torch.tensor([[3, 4, 5]])
PATIENCE = 60


def test_overlapping_calls_of_generate_run_in_eval_mode_and_leave_a_training_model_training():
    model = scrambled_model().train()
    model.lm_head.eval()
    modes, seen = [module.training for module in model.modules()], []
    first_in, second_in, first_out = Event(), Event(), Event()

    def generate(arrived, awaited):
        def pause(_, scores):
            arrived.set()
            assert awaited.wait(PATIENCE)
            seen.append(model.training)
            return scores

        model.generate(IDS, max_new_tokens=1, logits_processor=[pause])

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(generate, first_in, second_in)
        assert first_in.wait(PATIENCE)
        second = pool.submit(generate, second_in, first_out)
        first.result()
        first_out.set()
        second.result()

    assert seen == [False, False]
    assert [module.training for module in model.modules()] == modes


def test_a_trace_and_another_threads_search_do_not_disturb_each_other():
    tokenizer = build_tokenizer(["a b c d"], min_rows=1)
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None)
    other, searches = torch.tensor([[4, 5, 6, 7, 5], [5, 4, 7, 6, 6]]), []
    expected_trace, expected_nodes = (
        trace_search(model, tokenizer, "a b c", max_new_tokens=2),
        model.search(other).nodes,
    )

    def interrupt(_, args):
        if len(args[1]) == 1 and args[1].shape[1] == 1 and not searches:
            searches.append(None)
            with ThreadPoolExecutor(1) as pool:
                searches[0] = pool.submit(model.search, other).result()

    model.model.searcher.transition.register_forward_pre_hook(interrupt)

    assert trace_search(model, tokenizer, "a b c", max_new_tokens=2) == expected_trace
    torch.testing.assert_close(searches[0].nodes, expected_nodes)
