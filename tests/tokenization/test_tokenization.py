import random

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerFast

from search_transformer import build_tokenizer
from search_transformer.tokenization import PROMPT_END_TOKEN, TextCodec, prepare_tokenizer

TEXTS = ["How do you go from the garden?", "s,e", "v3 v17 , ? v9", "two  spaces\nand a line", "don't: 0.50 é 日本"]
each_kind = pytest.mark.parametrize("kind", ["word", "char", "bpe"])


@each_kind
def test_a_saved_tokenizer_restores_the_spelling_of_any_text(tmp_path, kind):
    rng = random.Random(0)
    texts = TEXTS + ["x" + "".join(rng.choices("ab1 ,.'\n\t▁é", k=12)) + "x" for _ in range(100)]
    build_tokenizer(texts, kind, min_rows=1).save_pretrained(tmp_path)

    tokenizer = AutoTokenizer.from_pretrained(tmp_path)

    assert [tokenizer.decode(tokenizer(text).input_ids) for text in texts] == texts
    assert list(tokenizer("s,e")) == ["input_ids", "attention_mask"]


@each_kind
def test_an_answer_is_encoded_as_it_stands_after_its_prompt(kind):
    tokenizer = build_tokenizer([{"prompt": "which way?", "completion": "s,e"}], kind, min_rows=1)
    codec = TextCodec(tokenizer)

    prompt, answer = codec.encode_prompt("which way?", ""), codec.encode_answer("which way?", "s,e", "")

    assert prompt == tokenizer("which way?").input_ids
    assert prompt + answer == [*tokenizer("which way? s,e").input_ids, tokenizer.eos_token_id]
    assert tokenizer(f"which way?{PROMPT_END_TOKEN} s,e").input_ids == [*prompt, codec.marker_id, *answer[:-1]]
    assert codec.decode_answer([*answer, *prompt]) == "s,e"


@each_kind
def test_the_same_text_gives_the_same_tokenizer(kind):
    assert (
        build_tokenizer(TEXTS, kind, min_rows=1).get_vocab()
        == build_tokenizer(iter(TEXTS), kind, min_rows=1).get_vocab()
    )


def test_a_word_is_one_token_wherever_it_stands():
    first, _, last = build_tokenizer(["v1 , v1"], min_rows=1)("v1 , v1").input_ids

    assert first == last


@pytest.mark.parametrize(("kind", "unknown"), [("word", 2), ("char", 3), ("bpe", 0)])
def test_unknown_tokens_are_counted(kind, unknown):
    codec = TextCodec(build_tokenizer(["a b"], kind, min_rows=1))

    assert codec.count_unknown(codec.encode_prompt("a cd b e", "")) == unknown


def test_vocab_size_keeps_the_commonest_words():
    tokenizer = build_tokenizer(["a a a b b c"], vocab_size=6, min_rows=1)

    assert len(tokenizer) == 6
    assert tokenizer.decode(tokenizer("a b c").input_ids) == "a b<|unk|>"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "no text"),
        ((["a"], "piece"), "must be one of 'word', 'word_bytes'"),
        ((["a"], "bpe", 100), "at least 260"),
        ((["a", {"question": "b"}],), "Item 1"),
        ((["a"], "word", None, (), 0), "`min_rows` must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_tokenizer(*arguments)


def byte_level_tokenizer(**special_tokens):
    """Like GPT-2's: the space belongs to the next token, none is added, and there is no pad token."""
    vocabulary = {token: index for index, token in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special_tokens)


@pytest.mark.parametrize(
    ("prompt", "answer"), [("way?", "s,e"), ("way? ", "s,e"), ("way?", " s,e"), ("way?", "s,e</s>")]
)
def test_exactly_one_space_and_one_end_token_surround_the_answer(prompt, answer):
    tokenizer = byte_level_tokenizer(eos_token="</s>")
    codec = TextCodec(tokenizer)

    assert tokenizer.decode(codec.encode_prompt(prompt, "") + codec.encode_answer(prompt, answer, "")) == "way? s,e</s>"
    assert codec.pad_id == tokenizer.eos_token_id


def test_a_missing_end_token_is_refused_or_added():
    tokenizer = byte_level_tokenizer()
    with pytest.raises(ValueError, match="no end token"):
        TextCodec(tokenizer)

    values = prepare_tokenizer(tokenizer)

    assert (values["vocab_size"], values["eos_token_id"], values["pad_token_id"]) == (257, 256, 256)


def test_word_pieces_keep_the_spacing_of_an_answer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "s", "e", ",", "##,", "##e"]
    codec = TextCodec(BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}))

    for answer in ("s,e", "s, e", "s , e"):
        ids = codec.encode_answer("a", answer, "")
        assert (codec.decode_answer(ids), ids[-1]) == (answer, tokens.index("[SEP]"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "google-bert/bert-base-cased", "FacebookAI/roberta-base", "google-t5/t5-small"]
)
def test_hub_tokenizers(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    codec = TextCodec(tokenizer)

    assert codec.encode_prompt("Which way?", "") == tokenizer("Which way?").input_ids
    for answer in ("s,e", "wolf", "0.50", "New York, NY"):
        assert codec.decode_answer(codec.encode_answer("Which way?", answer, "")) == answer
    joined = tokenizer("Which way? wolf", add_special_tokens=False).input_ids
    ids = codec.encode_answer("Which way?", "wolf", "")[:-1]
    assert joined[-len(ids) :] == ids


def test_a_phrase_is_one_token_and_the_text_comes_back_whole():
    text = "Every cat is a pet. Tom is a cat.\nIs Tom one?"

    tokenizer = build_tokenizer([text], phrases=[r"(Every )?\w+ is a", r"\w+\."], min_rows=1)

    assert tokenizer.tokenize(text)[:5] == [" Every cat is a", " pet.", " Tom is a", " cat.", "\n"]
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(
    ("kind", "phrase", "message"),
    [("word", "(", "not a regular expression"), ("word", "a*", "empty text"), ("bpe", "a b", "word tokenizer")],
)
def test_phrases_that_cannot_work_raise(kind, phrase, message):
    with pytest.raises(ValueError, match=message):
        build_tokenizer(["a b"], kind, phrases=[phrase], min_rows=1)


def test_sharegpt_rows_give_the_tokenizer_that_their_messages_give():
    turns = [("human", "user", "Who is it?"), ("gpt", "assistant", "Tom")]
    sharegpt = {"conversations": [{"from": name, "value": text} for name, _, text in turns]}
    chat = {"messages": [{"role": role, "content": text} for _, role, text in turns]}

    assert (
        build_tokenizer([sharegpt], min_rows=1).backend_tokenizer.to_str()
        == build_tokenizer([chat], min_rows=1).backend_tokenizer.to_str()
    )


@pytest.mark.parametrize("encode", ["encode_prompt", "encode_text"])
def test_text_that_a_template_opened_gets_no_second_bos(encode):
    tokenizer = byte_level_tokenizer(bos_token="<s>", eos_token="</s>")
    bos = tokenizer.bos_token_id
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", bos)])

    rendered, bare = (getattr(TextCodec(tokenizer), encode)(text, "") for text in ("<s>way?", "way?"))

    assert rendered == bare
    assert (bare[0], bare.count(bos)) == (bos, 1)


@pytest.mark.parametrize(
    ("call", "place"),
    [
        (lambda text: build_tokenizer(["a"])(["a", text]), "The text"),
        (lambda text: build_tokenizer(["a", {"prompt": text, "completion": "a"}]), "Item 1"),
        (lambda text: TextCodec(byte_level_tokenizer(eos_token="</s>")).encode_prompt(text, "Row 3"), "Row 3"),
        (lambda text: TextCodec(byte_level_tokenizer(eos_token="</s>")).encode_answer("a ", text, "Row 3"), "Row 3"),
    ],
)
def test_a_lone_surrogate_is_named_with_its_place(call, place):
    with pytest.raises(ValueError, match=rf"{place}: character 3 is '\\ud83d', half of a character"):
        call("a \ud83d")
