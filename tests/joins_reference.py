"""A search whose nodes join, for one prompt of one-token words, with a loop for everything."""

import math
from collections import defaultdict

import torch
import torch.nn.functional as F


def read_brackets(texts):
    """For each place, the opening bracket of its clause or None, and that of its own pair or None."""
    stack, partner = [], {}
    for place, text in enumerate(texts):
        if text in "([{":
            stack.append(place)
        elif text in ")]}" and stack:
            partner[place] = stack.pop()
    inside = [max((a for b, a in partner.items() if a < place <= b), default=None) for place in range(len(texts))]
    return inside, [place if place in partner.values() else partner.get(place) for place in range(len(texts))]


def normalize(vector):
    return F.rms_norm(vector, vector.shape, eps=1e-6)


def search(model, prompt, texts, max_nodes, per_step, threshold, in_training=False, is_chain=False):
    searcher, ids = model.model.searcher, torch.tensor([prompt])
    words = searcher._read_words(model.model.embed_tokens(ids), ids >= 0, ids, None)
    expansion, layers = searcher.joins.expansion, searcher.joins.transition.features
    vectors, biases = (table.weight for table in searcher.joins.transition.numbers.children())
    written = [vectors[int(text)] if text.isdigit() else words.states[0, p] for p, text in enumerate(texts)]
    states, everywhere = expansion.mix(words).states[0], range(len(prompt))
    inside, pairs = read_brackets(texts)
    symbols = [("word", int(words.words[0, p])) if pairs[p] is None else ("pair", pairs[p]) for p in everywhere]
    sentences, clauses = words.sentences[0].tolist(), defaultdict(list)
    for p in everywhere:
        clauses[(0, sentences[p]) if inside[p] is None else (1, inside[p])].append(p)
    asking = {sentences[p] for p in everywhere if words.question[0, p] == 3}
    question = [p for p in everywhere if inside[p] is None and sentences[p] in asking]

    logits = expansion.by_context(0.2 * states) + 1.5 * expansion.by_word(words.rows(1024)[0])
    shares, matters, concludes = 2 * expansion.prompt_shares(words.rows(4093))[0].detach(), {}, {}
    for p in everywhere:
        prior = 2.5 - 9 * (1 if texts[p] in "7,.?" else min(max(5 * float(shares[p]) - 4, 0), 1))
        matters[p] = (logits[p, 0] + prior).sigmoid() if pairs[p] is None else torch.tensor(1.0)
    for members in clauses.values():
        weights = {p: matters[p] * logits[p, 1].exp() * (p not in question or "?" not in texts) for p in members}
        weights |= {p: torch.tensor(0.0 if pairs[p] == p else 1e12) for p in members if pairs[p] is not None}
        concludes |= {p: weight / (sum(weights.values()) + 0.1) for p, weight in weights.items()}

    # For each place: its support when its clause was last made a node, and that node's number.
    shown, given, tree = dict.fromkeys(everywhere, 0), {}, [{"node": 0 * states[0], "premises": [], "step": 0}]

    def proofs(p):
        return [proof for other, proof in given.items() if symbols[other] == symbols[p] and proof[0] > 0]

    def known(p):
        return torch.stack([support for support, _ in proofs(p)]).amax() if proofs(p) else torch.tensor(0.0)

    def hold(members):
        return math.prod((1 - 0.9999 * matters[p] * (1 - known(p)) for p in members), start=torch.tensor(1.0))

    def value(p):
        total = sum((support * tree[node]["node"] for support, node in proofs(p)), 0 * states[0])
        node = known(p) * total / max(sum(support for support, _ in proofs(p)), 1e-6)
        odds = (16 * vectors @ node / len(node) + 4 * biases[:, 0]).exp() / 100
        return (known(p) * odds @ vectors + node) / (odds.sum() + 1)

    def join(members, reads, step):
        literals = {p: (1 - matters[p]) * written[p] for p in members}
        wording, features, angles = layers["wording"](sum(literals.values()) / math.sqrt(len(members))), 0, 0
        for p in members:
            member = reads[p] * value(p) + literals[p]
            read = layers["value"](member) * (1 + 0.25 * layers["role"](states[p]))
            read = torch.cat([read, layers["plain_angles"](member)])
            features, angles = features + F.gelu(read[: len(wording)] + wording), angles + 2 * read[len(wording) :]
        turned = torch.cat([angles.sin(), angles.cos()])
        result = layers["result"](torch.cat([0.5 * layers["sum"](features), turned])) + 0.5 * layers["angles"](turned)
        used = [p for p in members if reads[p] * known(p) >= 0.1]
        premises = {min(node for support, node in proofs(p) if 1.05 * support > known(p)) for p in used}
        return {"node": normalize(result), "premises": sorted(premises, reverse=True), "step": step}

    for step in range(1, max_nodes + 1):
        supports = {p: concludes[p] * hold(set(each) - {p}) for each in clauses.values() for p in each}
        gains = {key: max((supports[p] - 1.05 * shown[p]).item() for p in clauses[key]) for key in sorted(clauses)}
        due = [key for key, gain in gains.items() if gain > (0 if in_training and step == 1 else 0.01)]
        due = sorted(due, key=lambda key: -round(math.log(gains[key]), 2))[: min(per_step, max_nodes - len(tree))]
        if not due or hold(question) >= threshold - 0.05 or (in_training and step == 12):
            answer = join(question, matters, step)
            is_ready = (2 * hold(question) - 1) * searcher.joins.transition.is_ready.weight[0]
            answer["node"] = 0.3 * (answer["node"] + is_ready) + sum(matters[p] * value(p) for p in question)
            return [*tree, answer | {"utility": hold(question).clamp_min(1e-6)}]
        made = [join(clauses[key], {p: matters[p] * (1 - concludes[p]) for p in everywhere}, step) for key in due]
        new = {p: (supports[p], len(tree) + slot) for slot, key in enumerate(due) for p in clauses[key]}
        shown |= {p: support for p, (support, _) in new.items()}
        given, tree = new if is_chain else given | new, tree + made
    return tree
