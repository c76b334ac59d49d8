"""A pointer search and its answer for one example, with no padding, no tables and a loop for each sum."""

import math

import torch
import torch.nn.functional as F

from reference import StockStack

ENDS = 16
COMMA, FULL_STOP, QUESTION_MARK = 1, 2, 3


def rms(states):
    return states / (states.square().mean(dim=-1, keepdim=True) + 1e-6).sqrt()


def run_blocks(stack, inputs, sees):
    return StockStack(stack, stack.blocks.config)(inputs, list(range(len(inputs))), sees)[0]


def split(model, prompt):
    """The places of each sentence."""
    marks = model.model.searcher.reading.spellings.marks[prompt].tolist()

    def cut(places, ends):
        parts = [[]]
        for place in places:
            parts[-1].append(place)
            parts += [[]] * (marks[place] in ends)
        return list(filter(None, parts))

    wholes = cut(range(len(prompt)), (FULL_STOP, QUESTION_MARK))
    return [part for each in wholes for part in cut(each, [COMMA] * (len(each) > 64 or FULL_STOP not in marks))]


def find_question(model, prompt):
    """Each place's weight as a part of the question, and its distance from the question's end."""
    marks, last = model.model.searcher.reading.spellings.marks[prompt].tolist(), len(prompt) - 1
    end = max((place for place, mark in enumerate(marks) if mark == QUESTION_MARK), default=last)
    sentences = split(model, prompt)
    asking = next(sentence for sentence in sentences if end in sentence)[-32:]
    asking += range(end + 1, last + 1) if last - end <= 4 else []
    asking += sentences[0][:32] if QUESTION_MARK not in marks else []
    asking = asking if any(marks) else range(last - 7, last + 1)
    near = range(end - ENDS + 1, end + 5)
    weights = [3 if p in asking else int(p in near or min(p, last - p) < ENDS) for p in range(len(prompt))]
    return weights, [end - place if place in near else ENDS for place in range(len(prompt))]


def question_places(model, prompt):
    weights = find_question(model, prompt)[0]
    return sorted(place for weight, place in sorted(zip(weights, range(len(prompt)), strict=True))[-32:] if weight)


def read(model, prompt):
    """Each place's state, and its word."""
    reading, length = model.model.searcher.reading, len(prompt)
    words = reading.spellings.word_ids[prompt].tolist()
    alone = model.model.embed_tokens(torch.tensor(prompt))[:, : model.config.node_width]
    is_new = model.model.searcher.expansion.salience.usual_mentions.weight[words] == 0
    alone = torch.where(is_new, 0.5 * alone + model.model.searcher.renaming.new_word.weight[0], alone)
    distances = torch.arange(length).clamp_max(ENDS)
    states = alone + 0.2 * (reading.from_start(distances) + reading.from_end(distances.flip(0)))
    states = states + reading.from_question(torch.tensor(find_question(model, prompt)[1]) + 4)
    mixing = reading.token_mixing
    padded = F.pad(states, (0, 0, mixing.width - 1, mixing.lookahead))
    windows = torch.stack(
        [padded[place : place + mixing.width + mixing.lookahead].flatten() for place in range(length)]
    )
    states = states + F.linear(windows, mixing.taps.weight)
    states = rms(states + reading.alone(rms(states)))
    features = reading.mention(states).relu()
    pooled = [features[[other == word for other in words]].amax(dim=0) for word in words]
    return rms(states + reading.together(torch.cat([states, torch.stack(pooled)], dim=1))), words


def through_blocks(part, question, vector):
    """The question's places see each other. The vector sees them and itself."""
    count = len(question)
    mask = torch.ones(count + 1, count + 1, dtype=torch.bool)
    mask[:count, count] = False
    return part.to_node(run_blocks(part.stack, torch.cat([question, vector[None]]), mask)[-1])


def moves(model, prompt, places, words, node, position):
    """The node's probability of going to each place, and of stopping."""
    expansion, length, width = model.model.searcher.expansion, len(prompt), places.shape[1]
    question = places[question_places(model, prompt)]
    policy = 0.2 * expansion.policy(node + 0.25 * through_blocks(expansion, question, node))
    query, (late, backwards, stop), kinds = policy[:width], policy[width : width + 3], policy[width + 3 :]
    logits = 0.3 * expansion.key(places) @ query / width**0.5 + late * 4 * (torch.arange(length) - length) / length
    counts, usual = torch.tensor(list(map(words.count, words))), 4 * expansion.salience.usual_mentions.weight[words, 0]
    logits = logits + (torch.where(counts > 1, 1.3, 0.3) / (usual.detach().relu() + 0.3)).square().clamp(1, 5).log()
    logits = logits - 2 * (counts / 4).clamp_min(1).log()
    if position < 0:
        starts = torch.tensor(find_question(model, prompt)[0]) * torch.where(counts > 1, 1, 0.2)
        return (logits + (3 + starts.log()).relu()).softmax(dim=0), torch.tensor(0.0)

    heads, links, logits = expansion.links, [torch.tensor(64 / length)] * length, list(logits)
    sentences = split(model, prompt)
    for mention, word in enumerate(words):
        likeness = 0.8 * heads.alike.weight[words[position]] @ heads.word.weight[word] / width**0.5
        strengths = heads.strength(0.2 * places[mention]).view(2, -1).T
        sentence = next(sentence for sentence in sentences if mention in sentence)
        farthest = 32 if len(sentences) > 1 else heads.reach
        for place in range(length):
            offset = place - mention
            if share := (abs(offset) <= farthest) if place in sentence else 0.1 * (abs(offset) <= heads.reach):
                strength = strengths[min(max(offset + heads.reach + 1, 0), len(strengths) - 1)]
                logits[place] = logits[place] + share * likeness * (1 + strength.mean())
                if word == words[position] and mention != position:
                    strength = (4 * (strength + 0.1 * torch.tensor([offset, -offset]).sign())).clamp_max(8)
                    between = heads.between.weight[words[min(place, mention) + 1 : max(place, mention)]].sum(dim=0)
                    strength = strength + (1.5 * (between[:2] if offset > 0 else between[2:])).clamp(-20, 5)
                    links[place] = links[place] + share * (strength + kinds + 4).exp().mean()
    weights = torch.stack(links) * (torch.stack(logits) + 2 * backwards * (torch.arange(length) < position)).exp()
    total = weights.sum() + (stop + 4).exp()
    return weights / total, (stop + 4).exp() / total


def search(model, prompt, max_nodes, per_step, threshold=math.inf, noise=None, goes_back=True):
    """The nodes, as dicts. With `noise`, (steps, places), as in training."""
    searcher, (places, words) = model.model.searcher, read(model, prompt)
    question = places[question_places(model, prompt)]
    zero = torch.tensor(0.0)
    root = rms(searcher.expansion.root(places[-1]))
    tree = [{"node": root, "position": -1, "log_prob": zero, "parent": -1, "utility": zero, "step": 0}]
    newest, waiting, step = [0], {}, 0
    while newest and len(tree) <= max_nodes and (noise is None or step < math.ceil(max_nodes / per_step)):
        if step and sum(node["utility"] for node in tree) >= threshold - model.config.halting_epsilon:
            break
        flows = []
        for node in (tree[index] for index in newest):
            probs, stop = moves(model, prompt, places, words, node["node"], node["position"])
            kept = probs if noise is not None else probs * (100 * probs >= max(probs.max(), stop))
            flows.append(node["log_prob"].exp() * kept)
        waiting = waiting if noise is None and goes_back else {}
        for place, inflow in enumerate(torch.stack(flows).T):
            if inflow.sum() == 0:
                continue
            log_prob, parent = inflow.sum().log(), newest[int(inflow.argmax())]
            blend = sum(share * tree[index]["node"] for share, index in zip(inflow / inflow.sum(), newest, strict=True))
            earlier = [node["log_prob"] + 0.1 for node in tree if node["position"] == place]
            is_new = noise is not None or len(earlier) < 4 or log_prob > max(earlier)
            if is_new and (place not in waiting or log_prob > waiting[place][0]):
                waiting[place] = log_prob, parent, blend
        candidates = [node["log_prob"].item() for node in tree if node["utility"] >= 0.1 and noise is None]
        least = max(candidates, default=-math.inf) - threshold * math.log(100)
        waiting = {place: path for place, path in waiting.items() if path[0] >= least}
        ranked = sorted(
            waiting, key=lambda place: -waiting[place][0].item() - (0 if noise is None else noise[step, place])
        )
        chosen = {place: waiting.pop(place) for place in ranked[: min(per_step, max_nodes + 1 - len(tree))]}
        newest, step = list(range(len(tree), len(tree) + len(chosen))), step + 1
        for place, (log_prob, parent, state) in chosen.items():
            transition = searcher.transition
            change = through_blocks(transition, question, transition.action(torch.cat([state, places[place]])))
            node = rms(state + places[place] + 0.3 * change)
            utility = transition.utility(torch.cat([node, log_prob.clamp_min(-10)[None]]).detach())[0].sigmoid()
            made = {"node": node, "position": place, "log_prob": log_prob, "parent": parent, "utility": utility}
            tree.append({**made, "step": step})
    return tree


def form_changes(model, chances):
    """(vocab_size, vocab_size). What a copy of each token comes out as."""
    forms, one_hot = model.model.searcher.reading.spellings.forms.tolist(), torch.eye(model.config.vocab_size)

    def change(kind, token):
        chance = chances[2 * kind + forms[token][2 + kind]]
        return (1 - chance) * one_hot[token] + chance * one_hot[forms[token][kind]]

    space, case = (torch.stack([change(kind, token) for token in range(len(forms))]) for kind in (0, 1))
    return space @ case


def answer_log_probs(model, prompt, answer, tree):
    """(answer tokens, vocab_size). For each token of the answer, given those before it."""
    mixture, places, row = model.model.searcher.mixture, read(model, prompt)[0], prompt + answer[:-1]
    causal = torch.ones(len(row), len(row), dtype=torch.bool).tril()
    embeddings = model.model.embed_tokens(torch.tensor(row))
    if width := model.config.output_mixing_width:
        padded = F.pad(embeddings, (0, 0, width - 1, 0))
        windows = torch.stack([padded[position : position + width].flatten() for position in range(len(row))])
        embeddings = embeddings + 2 * F.linear(windows, model.model.token_mixing.taps.weight)
    states = run_blocks(model.model.output, embeddings, causal)[len(prompt) - 1 :]
    one_hot, (always, asked), results = torch.eye(model.config.vocab_size), mixture.goal.weight, []
    writable = mixture.writable.weight[: model.config.vocab_size, 0] != 0
    for offset, state in enumerate(states):
        position = mixture.position.weight[min(offset, ENDS)]
        context, state = (position + 0.3 * state).detach(), 0.7 * (state + position)
        copying = places @ mixture.copy_query(state) / places.shape[1] ** 0.5
        choices = torch.cat([model.lm_head(state), copying]).softmax(dim=0)
        forms = form_changes(model, mixture.form(0.3 * state.detach()).sigmoid())
        guess = choices @ torch.cat([one_hot, forms[prompt]]) + 1e-7 * writable

        state = state.detach()
        of_guess, of_search = mixture.forecast(0.3 * state).detach().sigmoid()
        trust = (2 * (of_search - of_guess) / (1.02 - of_guess) - 0.5).clamp(0, 1)
        question = 2 * mixture.question(state)
        nodes = torch.stack([node["node"] for node in tree[1:]])
        weights = torch.stack([node["log_prob"].exp() for node in tree[1:]])
        weights = weights * (1.6 * nodes @ (always + asked * question)).sigmoid()
        shares = weights / weights.sum()
        copied = shares @ forms[[prompt[node["position"]] for node in tree[1:]]]
        features = torch.cat([shares @ nodes, shares @ F.gelu(mixture.features(nodes))])
        written = (
            model.lm_head(mixture.write(0.3 * features * context)).masked_fill(~writable, -math.inf).softmax(dim=0)
        )
        copies = 0.5 + trust * ((0.6 * mixture.copy_gate(state)).sigmoid() - 0.5)
        floor = min(1e-3, 0.1 / writable.sum()) * (1 - 0.9 * trust) * writable
        searched = (copies * copied + (1 - copies) * written + floor) * guess.detach().clamp(1e-7, 0.05) ** (1 - trust)
        lead = mixture.lead(state).sigmoid()
        results.append((lead * searched / searched.sum() + (1 - lead) * guess).log())
    return torch.stack(results)
