import numpy as np
import torch

from search_transformer.facts import PRONOUNS, Role, cut_facts, find_roles, likenesses
from search_transformer.facts.stand_ins import antecedents, keys_of


def candidates(text, pronouns=PRONOUNS, order=None):
    facts = cut_facts(text)
    facts = [facts[each] for each in order or range(len(facts))]
    words = np.array([word for fact in facts for word in fact.words])
    pairs = antecedents(facts, words != "is", np.zeros(len(words), bool), keys_of(pronouns))
    return [f"{words[word]}>{words[origin]}" for word, origin, _ in pairs.astype(int)]


def test_a_pronoun_tries_the_nearest_fact_first_and_each_from_its_start():
    assert candidates("Al is tall. Bo is shy. Now HE is calm.") == ["HE>Now", "HE>Bo", "HE>shy", "HE>Al", "HE>tall"]


def test_a_pronoun_stands_for_no_later_word_no_pronoun_and_no_word_twice():
    assert candidates("She is shy. Bo is shy. She is Al.") == ["She>Bo", "She>shy"]


def test_a_pronoun_looks_three_facts_back_in_the_order_of_the_text():
    assert candidates("Al. Bo. Cy. Di. He? Ed.", order=[0, 1, 2, 3, 5, 4]) == ["He>Di", "He>Cy", "He>Bo"]


def test_the_pronouns_can_be_of_another_language_or_none():
    assert candidates("Al. Er. He.", "er sie") == ["Er>Al"] and candidates("Al. He.", "") == []


def test_each_mention_of_a_word_may_stand_for_the_first_of_an_earlier_one_like_it():
    keys, directions = np.array([0, 1, 0, 2, 2]), torch.tensor([[1, 0], [0, 1], [0.96, 0.28]])

    pairs = likenesses(keys, np.arange(5), np.array([0, 1, 3]), directions)

    assert pairs[:, :2].tolist() == [[3, 0], [4, 0]] and (pairs[:, 2] > 0).all()


def test_a_question_that_only_asks_whether_takes_in_the_sentence_before_it():
    def asks(text):
        return [role == Role.QUESTION for role in find_roles(cut_facts(text), lambda _: True)]

    assert asks("Al is tall. Al is shy. Is that right?") == asks("Al is. Bo is. True or false?") == [False, True, True]
    assert asks("Al is tall. Al is shy. Is that man right?") == [False, False, True]
    assert asks("True or false? Al is shy.") == [True, False]
