"""The search over facts for one example, a word at a time, and the probability of its answer. Slow and plain.

It takes the prompt's facts from the model's `Lexicon`, which `tests/facts` covers.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import torch
import torch.nn.functional as F

from search_transformer.facts import Role

SILENCE = 1e-3


def rms(states):
    return F.rms_norm(states, states.shape[-1:], eps=1e-6)


@dataclass(eq=False)
class Word:
    fact: int
    spelling: str
    key: int
    token: int
    share: float
    loudness: float
    asks: bool
    # Its mentions, each as its link and its rank in that.
    mentions: list = field(default_factory=list)
    # The words that it may stand for, each with its first logit, and the word whose text each of its mentions has.
    candidates: list = field(default_factory=list)
    origins: dict = field(default_factory=dict)
    state: torch.Tensor = None
    record: float = 0.0


def read_words(model, ids):
    """The words, each fact's places, and each link's places, each with that of the word which it stands for."""
    prompt = model.lexicon().read(ids, *model.config.cutting)
    if (encoder := model.model.searcher.encoder()) is not None:
        prompt = encoder.with_likenesses(prompt, model.device)
    words, facts, places = [], [], defaultdict(list)
    for number, (size, role, _, _) in enumerate(prompt.facts.tolist()):
        facts.append((range(len(words), len(words) + size), role))
        for place in facts[-1][0]:
            spelling, key, token, _ = prompt.words[place].tolist()
            words.append(
                Word(number, prompt.spellings[spelling], key, token, *prompt.commonness[place].tolist(), role == 1)
            )
    for span, _ in facts:
        for start in span:
            for run in (
                words[start:end] for end in range(start + 1, min(start + model.config.link_length, span.stop) + 1)
            ):
                if len(run) == 1 or all(word.loudness >= 0.3 for word in run):
                    places[tuple(word.key for word in run)].append(start)
    pairs = [(int(place), int(origin), logit) for place, origin, logit in prompt.stand_ins.tolist()]
    for place, origin, logit in pairs:
        words[place].candidates.append((words[origin], logit))
    links = {}
    for link, starts in places.items():
        standing = [(place, origin) for place, origin, _ in pairs if origin in starts]
        if len(starts) > 1 or (standing and len(link) == 1):
            links[link] = sorted([*zip(starts, starts, strict=True), *standing])
    for link, mentions in links.items():
        for rank, (start, origin) in enumerate(mentions):
            words[start].mentions.append((link, rank))
            words[start].origins[link] = words[origin]
    return words, facts, links


def read_facts(reading, encoder, config, words, facts):
    """Gives each word its `base` state, its `seed`, its `hearing`, and how `whole` each of its mentions is."""
    total, count, channels = 0, 0, config.num_channels
    names = [word for word in words if word.asks and word.mentions and word.loudness >= 0.3]
    for span, role in facts:
        alone = []
        for word in (words[place] for place in span):
            own = (reading.words.weight[word.token] + word.share * reading.common.weight[word.token % 127]) * (
                word.token >= 0
            )
            alone.append(
                own + reading.marks.weight[2 * role + bool(word.mentions)] + reading.asks.weight[int(word.asks)]
            )
        if encoder is not None:
            states = encoder.read([tuple(words[place].spelling for place in span)], torch.device("cpu"))
            alone = [own + reading.encoded(state) for own, state in zip(alone, states, strict=True)]
        for index, word in enumerate(words[place] for place in span):
            window = range(index + 1 - config.token_mixing_width, index + 1 + config.token_mixing_lookahead)
            near = torch.cat([alone[other] if 0 <= other < len(alone) else 0 * alone[0] for other in window])
            state = alone[index] + reading.token_mixing.taps.weight @ near
            word.base = rms(state + reading.feed_forward(rms(state)))
            logits, leanings = reading.seed(word.base).split([1 + channels, channels])
            logits = logits - 3 * (role != Role.QUESTION)
            order = 2 * names.index(word) / (len(names) - 1) - 1 if word in names and len(names) > 1 else 0
            word.seed = (logits[1:] + order * leanings).sigmoid() * (
                role != (Role.QUESTION if config.searches_forward else Role.PLAIN)
            )
            wholes = 2 * reading.whole(word.base)
            word.whole = {
                link: (wholes[len(link) - 1] + (2 if len(link) == 1 else -1)).sigmoid() for link, _ in word.mentions
            }
            if role != Role.PLAIN:
                share = F.softplus(logits[0]) * (word.token >= 0 or bool(word.mentions)) + 1e-9
                total, count = total + share * word.base, count + share
    for word in words:
        left = 1
        for origin, logit in word.candidates:
            share = (2 * reading.stand_in.fits(torch.cat([word.base, origin.base]))[0] + logit).sigmoid()
            word.whole |= {
                link: origin.whole[link] * left * share for link, each in word.origins.items() if each is origin
            }
            left = left * (1 - share)
    for word in words:
        word.base = word.base + reading.question(total / count)
    for span, _ in facts:
        mean = sum(words[place].base for place in span) / len(span)
        for word in (words[place] for place in span):
            word.hearing = (2 * reading.listen(torch.cat([word.base, mean]))[0] + 2).sigmoid()


def within_fact(part, inputs, held=None):
    """The stock blocks on one fact. Returns their states, and the weight passed to each word from each, by channel."""
    length, channels, passed = len(inputs), 0 if held is None else held.shape[1], []

    offsets = torch.tensor([[max(-part.reach, min(j - i, part.reach)) for j in range(length)] for i in range(length)])

    def attend(layer, query, key, value, scale, dropout):
        heads, flows = [], []
        for head in range(query.shape[1]):
            own = head * key.shape[1] // query.shape[1]
            leans = offsets > 0 if head % 2 else offsets < 0
            bias = 2 * part.offsets.weight[offsets + part.reach, head] + leans - 3 * (offsets == 0)
            logits = query[0, head] @ key[0, own].T * scale + bias
            weights = logits.exp()
            if head < channels:
                weights = (logits - 1 - math.log(max(length / 4, 1))).sigmoid() * held[:, head]
            flows.append(weights)
            heads.append(weights @ value[0, own] / (weights.sum(dim=1, keepdim=True) + SILENCE))
        passed.append(torch.stack(flows, dim=1)[:, :channels])
        return torch.stack(heads)[None]

    (states,) = part.stack.run(inputs[None], torch.zeros(1, 1, dtype=torch.long), attend, direct=False)
    return states[0], passed[-1]


def hear(config, word, sent):
    """(heads, size)."""
    heard = torch.zeros(config.num_channels + 2, config.num_offsets + config.message_width + 1)
    for link, rank in word.mentions:
        for other, message in sent[link].items():
            decay = 0.5 ** (abs(rank - other) - 1) * (abs(rank - other) <= config.link_window)
            shares = torch.tensor(
                [other != rank] * config.num_channels + [decay * (other < rank), decay * (other > rank)]
            )
            heard = heard + word.hearing * word.whole[link] * shares[:, None] * message
    return heard


def transit(tt, config, own, sent):
    """Reads the words of one fact. Returns its utility."""
    heard = torch.stack([hear(config, word, sent) for word in own])
    weights = heard[..., -1]
    offsets, vectors = (heard[..., :-1] / (weights[..., None] + SILENCE)).tensor_split([config.num_offsets], dim=2)
    vectors = torch.cat([8 * (offsets / 8).tanh(), vectors], dim=2).flatten(1)
    features = torch.cat([vectors, 3 * weights / (1 + weights), (weights + SILENCE / 10).log() / 3 + 1], dim=1)
    weights = weights[:, : config.num_channels]
    odds = weights + 33 * weights**2
    inputs = torch.stack([word.base for word in own]) + tt.heard(features)
    if config.num_angles:
        angles = sum(tt.angles.to_angles(rms(word)) for word in inputs)
        inputs = inputs + tt.angles.from_angles(torch.cat([angles.sin(), angles.cos()]))
    states, flows = within_fact(tt, inputs, odds / (1 + odds))
    states = rms(tt.to_node(states))
    places = tt.place(states) if config.num_offsets else states[:, :0]
    for word, state, place, passed, loudness in zip(own, states, places, flows, weights, strict=True):
        given = passed.sum(dim=1)
        word.state, word.weight, word.log_weight = state, given + word.seed, (given + loudness * word.asks + 1e-5).log()
        moved = sum(
            passed[:, [other]] * (offsets[other, : config.num_channels] + place - places[other])
            for other in range(len(own))
        )
        word.offsets = moved / (word.weight[:, None] + SILENCE)
    logits = [tt.utility(torch.cat([word.state, word.log_weight / 3])) for word in own]
    return min(sum((2 * (logit - 3)).sigmoid().item() for logit in logits), 1)


def expand(et, config, own, links):
    """Each mention's message."""
    channels, messages = config.num_channels, {}
    for word, state in zip(own, within_fact(et, torch.stack([word.state for word in own]))[0], strict=True):
        gates, vectors = et.send(state), F.pad(et.value(state).view(channels + 2, -1), (0, 1), value=1)
        vectors = torch.cat([F.pad(word.offsets, (0, 0, 0, 2)), vectors], dim=1)
        for link, rank in word.mentions:
            others = max(sum(start == origin for start, origin in links[link]) - 1, 1)
            share = 0.73 * word.origins[link].loudness / math.sqrt(others) / (1 + (others / 16) ** 2)
            weights = word.weight * (gates[:channels] + math.log(share / (1 - share))).sigmoid()
            weights = torch.cat([weights, weights.sum() * (2 * gates[channels:]).clamp(-12, 12).exp()])
            messages[link, rank] = word.whole[link] * weights[:, None] * vectors
    return messages


def search(model, ids, max_nodes, nodes_per_step, utility_threshold, noise=None, depth_first=False):
    """The prompt's words as the search leaves them, and each node's fact, step and utility."""
    config, searcher, channels = model.config, model.model.searcher, model.config.num_channels
    words, facts, links = read_words(model, ids)
    read_facts(searcher.reading, searcher.encoder(), config, words, facts)
    members = [[words[place] for place in span] for span, _ in facts]
    sent, news, utilities, nodes = defaultdict(dict), defaultdict(float), defaultdict(float), []
    newest = [number for number, (_, role) in enumerate(facts) if role != Role.PLAIN]
    for fact in newest:
        transit(searcher.transition, config, members[fact], sent)

    for step in range(config.max_depth or max_nodes):
        if len(nodes) == max_nodes or (step and sum(utilities.values()) >= utility_threshold - config.halting_epsilon):
            break
        for word in (word for fact in newest for word in members[fact]):
            if (weight := word.log_weight.exp().sum().item()) > 2 * word.record:
                word.record, last_gain = weight, step
        if step - last_gain >= config.train_max_depth:
            break
        messages = {
            mention: each
            for fact in newest
            for mention, each in expand(searcher.expansion, config, members[fact], links).items()
        }
        news = defaultdict(
            float, {} if depth_first else {key: each for key, each in news.items() if key not in messages}
        )
        for (link, rank), message in messages.items():
            change = (message - sent[link].get(rank, 0))[:channels].detach().abs()
            for other in set(range(len(links[link]))) - {rank}:
                news[link, other] += float(change[:, -1].sum() + change[:, :-1].mean(dim=1).sum())
            sent[link][rank] = message

        offers = defaultdict(float)
        if config.searches_forward:
            offers.update({fact: 1.0 for fact, own in enumerate(members) if own[0].state is None})
        for word in words:
            for link, rank in word.mentions:
                loudness = sum(each[:channels, -1].sum().item() for other, each in sent[link].items() if other != rank)
                offer = news[link, rank] * (word.hearing * word.whole[link]).item()
                is_late = model.training and step >= config.train_max_depth and word.state is not None
                if offer > 1e-4 and news[link, rank] > 0.1 * loudness and not is_late:
                    offers[word.fact] += offer
        scores = {
            fact: math.log(offer) + (0 if noise is None else float(noise[step, fact])) for fact, offer in offers.items()
        }
        newest = sorted(scores, key=lambda fact: -scores[fact])[: min(nodes_per_step, max_nodes - len(nodes))]
        if not newest:
            break
        for fact in newest:
            added = max(transit(searcher.transition, config, members[fact], sent) - utilities[fact], 0)
            utilities[fact] += added
            nodes.append((fact, step + 1, added))
    return [word for word in words if word.state is not None], nodes


def choices(model, prompt, words, answer):
    """If a word starts after `answer`: the probability of each sequence of tokens that the OT may write or copy."""
    config, reader, base = model.config, model.model.searcher.reader, model.model
    words = [word for word in words if word.asks or not config.searches_forward]
    labels = () if config.output_reads_prompt else model.lexicon().labels
    forms = [[[]] * 4 if word.spelling.lower() in labels else model.lexicon().forms(word.spelling) for word in words]
    states, log_weights = (torch.stack([getattr(word, name) for word in words]) for name in ("state", "log_weight"))
    asks = torch.tensor([word.asks and (word.token >= 0 or bool(word.mentions)) for word in words])
    asked, reads = states[asks].sum(dim=0) / max(int(asks.sum()), 1), config.output_reads_prompt
    copy_bias = 2 * reader.copy(states)[:, 0] + 3 * (not reads)

    # The mentions that each prefix of the answer ends with, and their length.
    ends, lengths = [], []
    for end in range(len(answer) + 1):
        spelled = [
            (len(form), index)
            for index, own in enumerate(forms)
            for form in own
            if form and answer[:end][-len(form) :] == form
        ]
        lengths.append(max(spelled, default=(0,))[0])
        ends.append({index for length, index in spelled if length == lengths[-1]})

    def follows(end, index):
        return index > 0 and words[index - 1].fact == words[index].fact and index - 1 in ends[end]

    def followed(end, index):
        return index in ends[end] and follows(end - lengths[end], index)

    def sees(end):
        inside = {place for other in range(end + 1) for place in range(other - lengths[other] + 1, other)}
        return [place for place in range(end + 1) if reads or place not in inside]

    table, head = base.embed_tokens.weight, len(prompt) - 1 if reads else 0
    inputs = torch.stack([table[token] for token in prompt + answer]) if reads else F.pad(table[answer], (0, 0, 1, 0))
    inputs = list(base.token_mixing(inputs[None])[0])
    for end, mentions in enumerate(map(sorted, ends)):
        likely = (
            copy_bias + log_weights.logsumexp(dim=1) + 6 * torch.tensor([followed(end, i) for i in range(len(words))])
        )
        last = likely[mentions].softmax(dim=0) @ states[mentions]
        own = inputs[head + end] * (reads or not mentions) + reader.has_copied.weight[int(bool(mentions))]
        inputs[head + end] = own + reader.inputs(torch.cat([last, asked]))
    keys_values = reader.keys_values(states).unflatten(1, reader.shape)

    def attend(layer, query, key, value, scale, dropout):
        result = torch.zeros_like(query)
        for index in range(query.shape[1]):
            kind, own = index % 4, index * key.shape[1] // query.shape[1]
            channel = (kind + index // 4 * 2) % config.num_channels
            bias = (
                log_weights[:, channel] if kind < 2 else -8.0 * ~asks if kind == 2 else torch.full((len(words),), -4.0)
            )
            for place in range(query.shape[2]):
                seen = [*range(min(place + 1, head)), *(head + each for each in sees(place - head))]
                logits, values = (
                    key[0, own, seen] @ query[0, index, place] * scale - 4 * (kind < 3 and not reads),
                    value[0, own, seen],
                )
                if place >= head:
                    logits = torch.cat(
                        [keys_values[:, layer, 0, index] @ query[0, index, place] * scale + bias - 4 * reads, logits]
                    )
                    values = torch.cat([keys_values[:, layer, 1, index], values])
                result[0, index, place] = logits.softmax(dim=0) @ values
        return result

    positions = torch.tensor([[*range(head), *(head + len(sees(end)) - 1 for end in range(len(answer) + 1))]])
    state, end = base.output.run(torch.stack(inputs)[None], positions, attend, direct=False)[0][0, -1], len(answer)
    mix = reader.mix(state) + torch.tensor([0.5] * config.num_channels + [1, 0.5, -0.3, 0, 0])
    named = ({words[i].fact for i in each if words[i].loudness >= 0.3} for each in reversed(ends))
    beside = next(filter(None, named), ())
    signs = [
        [follows(end, i), follows(end, i) and followed(end, i - 1), any(i in each for each in ends), 1, fact in beside]
        for i, fact in enumerate(word.fact for word in words)
    ]
    copying = copy_bias + reader.key(states) @ reader.query(state) / math.sqrt(config.node_width)
    copying = copying + torch.cat([log_weights - log_weights.max(), 3.0 * torch.tensor(signs)], dim=1) @ mix
    copying = copying.masked_fill(torch.tensor([not own[0] for own in forms]), -math.inf)
    offered = {form[0] for own in forms for form in own[:2] if len(form) == 1 and not reads}
    writing = model.lm_head(state) - 6 * torch.tensor([token in offered for token in range(config.vocab_size)])
    probs, form_probs = (
        torch.cat([writing, copying]).softmax(dim=0),
        (reader.form(state) + torch.tensor([0, -3, -3, -5])).softmax(0),
    )
    written = [([token], probs[token]) for token in range(config.vocab_size)]
    copied = zip(forms, probs[config.vocab_size :], strict=True)
    return written + [
        (form, prob * share) for own, prob in copied for form, share in zip(own, form_probs, strict=True) if form
    ]


def answer_log_prob(model, prompt, words, answer):
    """Summed over all the ways to cut the `answer` into words. The last may go on past its end."""

    @cache
    def rest(start):
        if start >= len(answer):
            return 1
        fitting = [
            (tokens, prob)
            for tokens, prob in options[start]
            if tokens[: len(answer) - start] == answer[start : start + len(tokens)]
        ]
        return sum(prob * rest(start + len(tokens)) for tokens, prob in fitting)

    options = [choices(model, prompt, words, answer[:start]) for start in range(len(answer))]
    return rest(0).log()
