import pytest
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, pipeline

from backbones import perturb_trainable, save_backbone
from helpers import each_action_space, lookup_rows, prompt_batch, scrambled, tiny_config
from search_transformer import SearchTransformerForSequenceClassification, build_tokenizer

PROMPTS, LABELS = [[3, 4, 11, 4, 5, 11, 5, 6, 11, 3, 12], [7], [8, 9, 2]], torch.tensor([2, 0, 1])


def from_a_search(action_space, folder):
    search = scrambled(action_space)
    search.save_pretrained(folder)
    return search, AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)


@each_action_space
def test_a_trained_search_is_kept_and_decides_the_class(action_space, tmp_path):
    (search, model), batch = from_a_search(action_space, tmp_path), prompt_batch(PROMPTS)

    output = model(**batch)

    torch.testing.assert_close(output.search_output.nodes, search.search(**batch).nodes)
    shorter = model.search(**batch, max_nodes=1)
    assert (shorter.num_nodes < output.search_output.num_nodes).any()
    assert not torch.allclose(model(**batch, search_output=shorter).logits, output.logits, atol=1e-3)


@each_action_space
@pytest.mark.parametrize("side", ["left", "right"])
def test_logits_depend_on_neither_the_labels_nor_the_batch(action_space, side, tmp_path):
    _, model = from_a_search(action_space, tmp_path)
    alone = torch.cat([model(torch.tensor([prompt])).logits for prompt in PROMPTS])

    output = model(**prompt_batch(PROMPTS, side), labels=LABELS)

    torch.testing.assert_close(output.logits, alone, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(output.lm_loss, F.cross_entropy(alone, LABELS), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("start", ["latent", "pointer", "backbone", "adapter"])
def test_trainer_teaches_it_and_a_pipeline_uses_it(start, tmp_path):
    tokenizer, names = build_tokenizer(lookup_rows(), min_rows=1), dict(enumerate("nsew"))
    texts, classes = zip(*((row["prompt"], row["completion"][0]) for row in lookup_rows()), strict=True)
    rows = [{**tokenizer(text), "label": "nsew".index(name)} for text, name in zip(texts, classes, strict=True)]
    if start in ("latent", "pointer"):
        config = tiny_config(vocab_size=len(tokenizer), prompt_end_token_id=None, action_space=start, id2label=names)
        model = AutoModelForSequenceClassification.from_config(config)
        if start == "pointer":
            model.read_vocabulary(tokenizer)
    else:
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 3, "id2label": names}
        model = SearchTransformerForSequenceClassification.from_backbone(save_backbone(tmp_path / "base"), **sizes)
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS")) if start == "adapter" else model
    # A pointer search's rare words all start at zero, and need some steps to part.
    run = {"max_steps": 100, "learning_rate": 0.005} if start == "pointer" else {"max_steps": 40, "learning_rate": 0.02}
    args = TrainingArguments(tmp_path / "run", **run, save_strategy="no", disable_tqdm=True)
    trainer = Trainer(model, args, train_dataset=rows, processing_class=tokenizer)

    trainer.train()
    trainer.save_model()

    assert trainer.predict(rows).predictions.argmax(axis=1).tolist() == [row["label"] for row in rows]
    assert [each["label"] for each in pipeline("text-classification", str(tmp_path / "run"))(list(texts))] == [*classes]


def test_a_loss_of_ones_own_trains_a_clipped_search():
    model = perturb_trainable(SearchTransformerForSequenceClassification(tiny_config(num_labels=3))).train()

    F.cross_entropy(model(**prompt_batch(PROMPTS)).logits, LABELS, label_smoothing=0.1).backward()

    assert model.model.searcher.expansion.action.weight.grad.any()


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({"num_labels": 1}, None, "one class of two or more"),
        ({"problem_type": "multi_label_classification"}, None, "one class of two or more"),
        ({}, LABELS, "Row 0 has the label 2, but the classes are 0 to 1"),
        ({}, LABELS / 2, "a whole number for each row"),
    ],
)
def test_what_is_no_single_class_raises(settings, labels, message):
    with pytest.raises(ValueError, match=message):
        SearchTransformerForSequenceClassification(tiny_config(**settings))(**prompt_batch(PROMPTS), labels=labels)
