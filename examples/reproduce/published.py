"""Which runs each table of the docs shows."""

from collections.abc import Callable
from functools import partial

from . import figures, timings
from .figures import BASELINES, Figures, Row
from .own_tasks import ABLATIONS, STRATEGIES

PROSQA, FEW_ROWS = Row("ProsQA", "prosqa"), Row("ProsQA, from 300 rows", "prosqa, 300 rows")
SIMPLELOGIC, RUMOURS = Row("SimpleLogic", "simplelogic"), Row("`rumours`", "rumours")
TRAITS, STEPGAME = Row("`traits`", "traits"), Row("StepGame", "stepgame", controlled="sample")
METAQA = Row("MetaQA", "metaqa", controlled="sample")
BLOCKSWORLD = Row("Blocksworld", "blocksworld", controlled="sample")
FERRY = Row("Ferry", "ferry", controlled="sample")
REACHABILITY = Row("`reachability`", "reachability")
BABI_2 = Row("bAbI 2", "qa2")

HEADLINE = [PROSQA, FEW_ROWS, SIMPLELOGIC, TRAITS, STEPGAME, METAQA, BLOCKSWORLD]
BESIDE_HEADLINE = {"Cited deleted": partial(figures.under_control, "cited_deleted"), **BASELINES}
DEEPER = Row("The same, up to 15 hops", "reachability", "size 15")
BABI = [BABI_2, *(Row(f"bAbI {task}", f"qa{task}") for task in range(15, 20))]
OURS = [REACHABILITY, DEEPER, RUMOURS, *(Row(f"`{task}`", task) for task in ("chains", "maintainers", "belongings"))]
PUZZLES = [PROSQA, FEW_ROWS, SIMPLELOGIC, *BABI, *OURS]
RENAMED = [PROSQA, BABI_2, REACHABILITY, RUMOURS, Row("The English model", "english")]
TEXT = [TRAITS, STEPGAME, Row("Kinship", "kinship"), Row("Birthdays", "birthdays")]
CHANGES_ON_TEXT = {
    "traits, no pronouns": "`traits`, without pronouns",
    "kinship, no offsets": "Kinship, without offsets",
    "birthdays, no offsets": "Birthdays, without offsets",
    "new wordings, encoder": "New wordings, with the encoder",
}
ENGLISH = [Row("Generated", "english"), Row("Fresh", "english", "fresh")]
SHARED = [METAQA, Row("MetaQA as sentences", "metaqa as sentences", controlled="sample")]
SHARED += [Row("What is everything that X needs?", "all that it needs", controlled="sample")]
SHARED += [Row("Does A need B?", "does it need", controlled="sample")]
ON_A_BACKBONE = [Row("ProsQA", "prosqa on a backbone", rule_run="prosqa")]
ON_A_BACKBONE += [Row("`rumours`", "rumours on a backbone", rule_run="rumours")]
BESIDE_A_BACKBONE = {
    "One step": partial(figures.under_control, "one_step"),
    "LoRA": figures.lora,
    "Rule": figures.rule,
}
EXPLAINED = [PROSQA, SIMPLELOGIC, BABI_2, RUMOURS, METAQA]
CONFIDENCE = {
    "right": "Right",
    "sure": "Sure",
    "calibration error": "Calibration error",
    "unsure without the cited": "Unsure without the cited facts",
    "sure of unrelated": "Sure of GSM8K's questions",
}
CITATIONS = {name: name.capitalize() for name in ("found nothing", "enough", "needed", "none needless")}
PLANS = [BLOCKSWORLD, *(Row(f"{count} blocks", "blocksworld", f"{count} blocks") for count in (3, 7, 12))]
PLANS += [FERRY, Row("8 cars", "ferry", "8 cars")]
CALCULATIONS = [Row("`arithmetic`", "arithmetic"), Row("ListOps", "listops")]
CALCULATIONS += [Row("Countdown", "countdown", baseline_score="16 beams")]
LATENT = Row("The search", "latent")
ON_CHAINS = [
    LATENT,
    *(Row(f"`{name}`", f"latent, {name}") for name in ("continuous", "universal", "plain", "pause")),
    Row("The search, on chains of 48", "latent", "size 48"),
]
ABLATED = [Row(name[0].upper() + name[1:], name) for name in ABLATIONS]
STRATEGY_ROWS = [Row("Learned", "learned"), Row("Learned, with five votes", "learned", "5 votes")]
STRATEGY_ROWS += [Row(name.capitalize(), name) for name in STRATEGIES]

FIGURES: dict[str, Callable[[Figures], str]] = {
    "conditions": figures.conditions,
    "headline": partial(figures.accuracies, HEADLINE, beside=BESIDE_HEADLINE),
    "puzzles": partial(figures.accuracies, PUZZLES),
    "controls on puzzles": partial(figures.controls, PUZZLES),
    "new names": partial(figures.new_names, RENAMED),
    "long prompts": partial(figures.long_prompts, [PROSQA, BABI_2]),
    "text": partial(figures.accuracies, TEXT),
    "controls on text": partial(figures.controls, TEXT),
    "stepgame": partial(figures.by_hops, "stepgame"),
    "changes on text": partial(figures.changes, CHANGES_ON_TEXT),
    "english": partial(figures.accuracies, ENGLISH),
    "controls on english": partial(figures.controls, ENGLISH),
    "hotpotqa": figures.hotpotqa,
    "shared facts": partial(figures.accuracies, SHARED),
    "controls on shared facts": partial(figures.controls, SHARED, beside={"Plain": figures.plain_with_f1}),
    "metaqa": partial(figures.by_hops, "metaqa", names={"f1": "F1"}),
    "confidence": partial(figures.explanations, EXPLAINED, CONFIDENCE),
    "explanations": partial(figures.explanations, EXPLAINED, CITATIONS),
    "plans": partial(figures.accuracies, PLANS, beside={"Optimal": figures.optimal, **BASELINES}),
    "controls on plans": partial(figures.controls, [BLOCKSWORLD, FERRY]),
    "calculations": partial(figures.accuracies, CALCULATIONS),
    "controls on calculations": partial(figures.controls, CALCULATIONS, names=(*figures.CONTROLS, "one_beam")),
    "backbones": partial(figures.accuracies, ON_A_BACKBONE, beside=BESIDE_A_BACKBONE),
    "perplexity": partial(figures.perplexity, ON_A_BACKBONE),
    "latent": partial(figures.side_by_side, "Model", ON_CHAINS, ["Hardest third", "Nodes", "MFLOPs"]),
    "controls on chains": partial(figures.controls, [Row("`chains`", "latent")], names=figures.LATENT_CONTROLS),
    "thresholds": partial(figures.sweep, "latent", "utility_threshold"),
    "ablations": partial(figures.side_by_side, "Change", ABLATED, ["Hardest third", "Nodes", "Last node"]),
    "strategies": partial(figures.side_by_side, "Strategy", STRATEGY_ROWS, ["Hardest third", "Nodes", "Branching"]),
    "time to learn": timings.learning,
    "questions a second": timings.answers,
    "time of long prompts": timings.long_prompts,
    "time of many facts": timings.many_facts,
    "time of a step": timings.step,
    "fast paths": timings.fast_paths,
}
