import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from helpers import MARKER, VOCAB, gradients, pair_batch, prompt_batch, random_pairs
from reference import StockStack, normalize
from search_transformer.baselines import ARCHITECTURES, BaselineConfig, BaselineForCausalLM, match_parameters

SIZES = {"vocab_size": VOCAB, "hidden_size": 16, "num_hidden_layers": 2, "prompt_end_token_id": MARKER}
CLOSE = {"atol": 2e-4, "rtol": 2e-3}
STEPS = 4
each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def scrambled_baseline(architecture, **settings):
    config = BaselineConfig(
        architecture=architecture, train_max_nodes=STEPS, ponder_loss_weight=0.1, **SIZES, **settings
    )
    model = BaselineForCausalLM(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.add_(0.15 * torch.randn_like(weight) + (2.5 if name == "core.halting.bias" else 0))
    return model.eval()


def reference(model, prompt, answer, loops):
    """One example's states and ponder cost, from the unmodified transformers model over the whole sequence."""
    stack, cut = StockStack(model.core.stack, model.config.text_config), len(prompt)
    tokens = model.token_mixing(model.embed_tokens(torch.tensor([prompt + answer])))[0]

    def run(inputs, steps=0):
        positions = [*range(cut), *[cut - 1] * steps, *range(cut, len(inputs) - steps)]
        return stack(inputs, positions, torch.ones(len(inputs), len(inputs)).tril().bool())[0]

    if model.config.architecture == "universal":
        states = [torch.zeros(16)] * len(tokens)
        outputs, totals, costs = list(states), [0] * len(tokens), {}
        for loop in range(1, STEPS + 1):
            for index, state in enumerate(run(torch.stack(states) + tokens)):
                if index not in costs:
                    states[index] = normalize(state)
                    weight = model.core.halting(states[index])[0].sigmoid()
                    if totals[index] + weight >= 0.99 or loop == STEPS:
                        weight = 1 - totals[index]
                        costs[index] = loop + weight
                    totals[index] = totals[index] + weight
                    outputs[index] = outputs[index] + weight * states[index]
        loops.update(int(cost) for cost in costs.values())
        return torch.stack(outputs), sum(costs.values()) / len(tokens)

    inputs = tokens[:cut]
    steps = 0 if model.config.architecture == "plain" else STEPS
    for step in range(steps):
        pause = model.config.architecture == "pause"
        inputs = torch.cat(
            [inputs, (model.core.pauses.weight[step] if pause else normalize(run(inputs, step)[-1]))[None]]
        )
    states = run(torch.cat([inputs, tokens[cut:]]), steps)
    return torch.cat([states[: cut - 1], states[cut - 1 + steps :]]), 0


@each_architecture
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_equals_the_plain_reference_on_outputs_and_gradients(architecture, side):
    model, pairs = scrambled_baseline(architecture), random_pairs()
    batch = pair_batch(pairs, side)

    output = model(**batch)

    total, loops = 0, set()
    for row, (prompt, answer) in enumerate(pairs):
        states, ponder = reference(model, prompt, answer, loops)
        logits = model.lm_head(states)
        torch.testing.assert_close(output.logits[row, batch["attention_mask"][row] == 1], logits, **CLOSE)
        total = total + len(answer) * (
            F.cross_entropy(logits[len(prompt) - 1 : -1], torch.tensor(answer)) + 0.1 * ponder
        )
    assert (len(loops) > 1) == (architecture == "universal"), "its tokens must halt after different numbers of loops"
    total = total / sum(len(answer) for _, answer in pairs)
    torch.testing.assert_close(model(**batch, skip_logits=True).loss, total, **CLOSE)
    torch.testing.assert_close(gradients(model, output.loss), gradients(model, total), **CLOSE)


@each_architecture
@pytest.mark.parametrize("devices", ["none", "all"])
def test_a_reloaded_baseline_generates_from_what_it_was_trained_on(architecture, devices, tmp_path):
    model, prompts = scrambled_baseline(architecture, word_devices=devices), [prompt for prompt, _ in random_pairs()]
    model.save_pretrained(tmp_path)

    result = AutoModelForCausalLM.from_pretrained(tmp_path).generate(
        **prompt_batch(prompts), max_new_tokens=3, output_logits=True, return_dict_in_generate=True
    )

    pairs = list(zip(prompts, result.sequences[:, -3:].tolist(), strict=True))
    trained_on = model(**pair_batch(pairs, "left")).logits[:, -4:-1]
    torch.testing.assert_close(torch.stack(result.logits, dim=1), trained_on, **CLOSE)


@each_architecture
def test_a_baseline_can_be_sized_to_a_parameter_count(architecture):
    config = match_parameters(20_000, architecture=architecture, **SIZES)

    assert BaselineForCausalLM(config).num_parameters() == pytest.approx(20_000, rel=0.005)
    with pytest.raises(ValueError, match="fewer layers"):
        match_parameters(100, architecture=architecture, **SIZES)


def test_pauses_can_start_from_the_prompts_last_token():
    sizes = {"vocab_size": 9, "hidden_size": 16, "token_mixing_width": 0}
    model = BaselineForCausalLM(BaselineConfig(architecture="pause", pause_on_last_token=True, **sizes)).eval()
    inputs = []
    model.core.stack.input_projection.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))

    model(torch.tensor([[1, 2, 3]]), max_nodes=2)

    torch.testing.assert_close(inputs[-1][0, 1:], model.core.pauses.weight[:2] + model.embed_tokens.weight[3])


@pytest.mark.parametrize("devices", ["matching", "all"])
def test_with_word_devices_a_batch_has_the_loss_and_the_gradient_of_its_rows_alone(devices):
    model, pairs = scrambled_baseline("continuous", word_devices=devices), random_pairs()
    tokens = sum(len(answer) for _, answer in pairs)

    together = model(**pair_batch(pairs, "left")).loss
    apart = sum(model(**pair_batch([pair]), num_items_in_batch=tokens).loss for pair in pairs)

    torch.testing.assert_close(together, apart, **CLOSE)
    expected = gradients(model, apart)
    assert all(gradient.any() for name, gradient in expected.items() if name.startswith("devices."))
    torch.testing.assert_close(gradients(model, together), expected, **CLOSE)


@torch.no_grad()
def test_word_devices_copy_from_the_prompt_and_refuse_plain_text():
    model, ids = scrambled_baseline("plain", word_devices="matching"), torch.tensor([[3, 4, 3]])
    model.lm_head.weight.zero_()
    model.devices.copy_query.reset_parameters()

    probs = model(ids).logits[0, -1].exp()

    torch.testing.assert_close(probs[3:6], torch.tensor([3.0, 2.0, 1.0]) / (VOCAB + 3))
    with pytest.raises(ValueError, match="plain text"):
        model(ids, labels=ids)
