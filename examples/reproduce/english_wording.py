"""The names and the wordings of the English puzzles. In a wording, (this|that) is a choice, @ is "a" or "an", and
# is a word that the model cannot know.
"""

import re

# fmt: off
PEOPLE = re.split(r"\s+", """Aaron Ada Amir Anna Ben Bianca Carlos Chloe Dan Diana Eli Emma Farah Felix Grace Gus Hana
    Henry Ines Ivan Jack Julia Kate Kofi Lena Liam Maya Mike Nina Noah Olga Omar Paul Priya Quinn Rosa Ravi Sam Sofia
    Tara Tom Uma Vera Victor Wendy Will Xena Yara Yusuf Zoe""")
TOWNS = re.split(r"\s+", """Ashby Athens Bath Bergen Boston Cairo Cork Delhi Denver Dover Essen Exeter Geneva Ghent
    Hanoi Hull Kyoto Lagos Leeds Lima Lyon Madrid Milan Nantes Naples Odense Oslo Oxford Perth Porto Quito Riga Rome
    Salem Seoul Split Turin Tunis Utrecht Vienna Wells York Zagreb Zurich""")
KINDS = re.split(r"\s+", """animal artist athlete baker beetle bird builder carnivore cat citizen climber cook creature
    dancer doctor driver eagle elf engineer farmer fish flower frog gardener giant goblin herbivore hunter insect judge
    knight lawyer lizard machine mammal monster musician nurse oak owl painter pet pilot pirate plant poet predator
    reader reptile robot runner sailor scientist singer snake soldier student swimmer teacher thief tree troll vehicle
    voter whale wizard worker writer""")
THINGS = re.split(r"\s+", """apple bag ball basket book bottle brush camera candle card coin cup envelope flag glove
    guitar hammer hat jacket key kite knife lamp laptop letter map mirror notebook orange parcel pen phone photo pillow
    radio ring rope scarf spoon ticket torch towel umbrella wallet watch""")
ROOMS = re.split(r"\s+", """attic bank barn bathroom beach bedroom cafe cellar church cinema garage garden gym hall
    harbour hospital hotel kitchen library market museum office park school shed shop station studio theatre yard""")
HOMES = ("home", "upstairs", "downstairs", "outside", "inside")
TRAITS = re.split(r"\s+", """big blue bold brave busy calm careful clever cold curious dangerous fast fierce friendly
    furry gentle green happy heavy honest hungry kind lazy loud loyal lucky mortal nice noisy old patient polite proud
    quiet rich rough round shy slow small smart soft strong tall tired warm wild wise young""")
# What may stand before a name, and after it, as a part of it.
BEFORE_PEOPLE, AFTER_PEOPLE = "Aunt Captain Doctor Professor Uncle", "Ann Brown Chen Jones Khan Lee Lopez Novak Smith"
BEFORE_TOWNS, AFTER_TOWNS = "East Fort Lake Little New North Port Saint San West", "Bay City Falls Hill Springs Valley"
BEFORE_KINDS = "circus desert farm forest guard house mountain night police river sea space street water"
BEFORE_THINGS = "black brass broken car gold house leather paper plastic red silver spare wooden yellow"
BEFORE_ROOMS = "back city dining front guest living main music new post reading town train upper"
# fmt: on

# In a fact of two, 0 leads to 1. An `a` before the number gives a kind its article, and leaves a trait bare.
IS = (
    *["{0} is {a1}"] * 4,
    "{0} (happens to be|is known to be|is also|is clearly|is certainly|is of course|turns out to be|was) {a1}",
    "(we know that|we are told that|it is true that|suppose that|everyone knows that|note that) {0} is {a1}",
    "(my|our|her|his|the) (friend|neighbour|cousin|pet|colleague|old friend|sister|#|#) {0} is {a1}",
    "{0} (works as|became|has become|remains|counts as|has always been|is # known as) {a1}",
)
IS_NOT = ("{0} (is not|is not|isn't|is certainly not|was never|cannot be|can't be) {a1}",)
RULES = (
    *["(every|every|each|any|every single) {n0} (is|is|is|is also|is always|must be|counts as|has to be) {a1}"] * 5,
    *["@{n0} (is|is|is always|is also|must be|counts as|will always be|is by definition) {a1}"] * 2,
    "(@|the |every ){n0} is a (kind|type|sort|form|breed) of {n1}",
    "if (something|anything|a thing) is {a0}(, then|,| then) it (is|is also|must be) {a1}",
    "if (someone|anyone|somebody|a person) is {a0}(, then|,| then) they (are|are also|must be) {a1}",
    "(anyone who|everyone who|whoever|anything that|everything that|whatever) is {a0} (is|is also|must be) {a1}",
    "(being {a0} (makes you|means being|implies being)|if you are {a0}, (then |)you are|to be {a0} is to be) {a1}",
    "(something is {a1} (if|whenever) it is|you are {a1} (if|when) you are) {a0}",
    "one (kind|type|sort) of {n1} is the {n0}",
)
DENIED_RULES = (
    *["no {n0} (is|is|is ever|can be|is also) {a1}"] * 3,
    *["@{n0} (is not|is never|is never|isn't|cannot be|can't be|can never be) {a1}"] * 2,
    "if (something|anything) is {a0}(, then|,) it (is not|cannot be|isn't) {a1}",
    "if someone is {a0}(, then|,) they (are not|cannot be|are never) {a1}",
    "(nobody who|no one who|nothing that) is {a0} (is|can be) {a1}",
)
WHICH_KIND = (
    *["is {start} {afirst} or {asecond}?"] * 3,
    "(which|what) is {start}(,|:) {afirst} or {asecond}?",
    "(must {start} be|does that make {start}|would you call {start}|does {start} count as) {afirst} or {asecond}?",
)
IS_IT = (
    *["is {start} (|||also |therefore |then |really ){afirst}?"] * 4,
    "(must {start} be|does that make {start}|would you call {start}|does {start} count as) {afirst}?",
    "(does it follow|is it true|can we say|can we conclude|do we know|does that mean) that {start} is {afirst}?",
)

_WAY = (
    "(road|road|train|bus|flight|ferry|path|boat|bridge|tunnel|railway|tram|coach|highway|trail|canal|track|"
    "route|#|#|# #|night train|line)"
)
_GO = "(get|get|go|fly|drive|walk|travel|sail|cycle|ride|take a train|take a bus|catch a ferry|hike|swim|#|#)"
_RUNS = "(goes|runs|leads|travels|flies|sails|takes you|continues|heads|will take you|#|#)"
_WAYS = "(roads|trains|buses|flights|ferries|boats|trams|coaches|planes|ships|#)"
ROUTES = (
    *[f"there is (a|a|also a|a direct|a daily) {_WAY} from {{0}} to {{1}}"] * 2,
    *[f"(a|a|the|one|another) {_WAY} {_RUNS} from {{0}} to {{1}}"] * 3,
    f"(the|a) {_WAY} (from|out of) {{0}} ({_RUNS} (to|to|on to)|ends in|stops at|reaches) {{1}}",
    f"(there is a {_WAY}|a {_WAY} {_RUNS}|you can {_GO}) to {{1}} from {{0}}",
    f"({_WAYS} (go|run|fly|sail|travel|#)|there are {_WAYS}|there's a {_WAY}) from {{0}} to {{1}}",
    f"(route|bus|line|flight|the number) (2|4|9|12|66|#) {_RUNS} from {{0}} to {{1}}",
    f"(a|the) {_WAY} (leaves|departs from) {{0}} (for|and goes to|and arrives in) {{1}}",
    f"(a|the) {_WAY} (connects|links|joins) {{0}} to {{1}}",
    f"{{0}} (has a {_WAY} to|leads to|is connected to|connects to) {{1}}",
    f"{{1}} (can be reached|is reachable|can be reached by {_WAY}) from {{0}}",
    *[f"((you|one|we|I|people) can|it is possible to) {_GO} from {{0}} to {{1}}"] * 2,
    f"from {{0}}(,|) (you can {_GO}|a {_WAY} {_RUNS}|there is a {_WAY}) to {{1}}",
)
DENIED_ROUTES = (
    *[f"there (is no|is no|isn't a|is not a|is no longer a) {_WAY} from {{0}} to {{1}}"] * 2,
    f"(there are no {_WAYS}|no {_WAYS} (go|run)|{_WAYS} (do not|don't|no longer) (go|run)) from {{0}} to {{1}}",
    f"(no {_WAY} {_RUNS}|the {_WAY} does not (go|run)) from {{0}} to {{1}}",
    f"(you|one|we) (cannot|can't) {_GO} (from {{0}} to {{1}}|to {{1}} from {{0}})",
    f"the {_WAY} from {{0}} to {{1}} (is|is|has been) (closed|blocked|cancelled|shut)",
    f"{{0}} (has no {_WAY}|does not lead) to {{1}}",
)
_CAN = "(can I|can I|can you|can we|can one|could I|is it possible to|is there a way to)"
_FROM = "(from|from|starting in|starting from|starting at|leaving from|if I start at|if I am in)"
CAN_IT = (
    *[f"{_CAN} {_GO} from {{start}} to {{goal}}?"] * 2,
    *[f"{_FROM} {{start}}, {_CAN} (reach|{_GO} to) {{goal}}?"] * 2,
    f"{_CAN} (reach|{_GO} to) {{goal}} from {{start}}?",
    "(can {goal} be reached|is {goal} reachable) from {start}?",
    "is there a (way|route) from {start} to {goal}?",
)
STARTS = ("(I am|I'm|you are|we are|I live|I start|we start|you start|I am staying) (in|in|at) {0}",)
CAN_IT_FROM_HERE = (f"{_CAN} (reach|{_GO} to) {{goal}}?",)
WHICH_TOWN = (
    f"which (|town |city |place )(can be reached|is reachable|can (I|you) (reach|{_GO} to)) from {{start}}, {{goal}}?",
    f"where can (I|you) {_GO} from {{start}}, {{goal}}?",
)

_THE = "(the|the|the|the|the|the|his|her) {thing}"
TAKES = (
    *[f"{{0}} (has|had|has|owns|holds|is holding|is carrying|carries|keeps|starts with) ({_THE}|@{{thing}})"] * 2,
    *[f"{{0}} (picked up|took|found|bought|grabbed|got|fetched|picks up|takes|finds|buys) ({_THE}|@{{thing}})"] * 2,
    "{0} (put|keeps|has|slipped|hid) the {thing} in (his|her) (pocket|bag|hand|#)",
    "{0} (made|baked|built|won|wrote|packed|caught|received|brought|#) @{thing}",
    "the {thing} (is with|was with|belongs to|belonged to) {0}",
)
_GAVE = (
    "(gave|gave|gave|handed|passed|lent|sold|sent|threw|tossed|brought|mailed|gives|hands|passes|lends|sells|"
    "sends|throws|loaned|donated|kicked|#|#)"
)
GIVES = (
    *[f"{{0}} ({_GAVE}|{_GAVE}|{_GAVE}|returned|delivered) {_THE} (|||||back |over |on )to {{1}}"] * 5,
    f"{{0}} {_GAVE} {{1}} {_THE}",
    *[
        "{1} (took|got|borrowed|stole|received|bought|grabbed|snatched|takes|gets|borrows|steals|"
        "#) the {thing} (|||back |away )from {0}"
    ]
    * 2,
    "{1} (took|takes|grabbed|stole|picked up|got|snatched|now has|has) the {thing}",
    "the {thing} was (given|handed|passed|sold|sent) to {1}(| by {0})",
)
_DID_NOT = "(did not|did not|didn't|does not|refused to|forgot to|would not)"
NO_GIVING = (
    *[f"{{0}} ({_DID_NOT} (give|hand|pass|lend|sell|send)|never {_GAVE}) {_THE} to {{1}}"] * 3,
    f"{{0}} {_DID_NOT} (give|hand|lend) {{1}} {_THE}",
    f"{{1}} ({_DID_NOT} (take|get|borrow|steal)|never (took|got|received)) the {{thing}}(| from {{0}})",
    "{1} (does not|doesn't|did not) have the {thing}",
    "{0} (showed|described|promised|mentioned|offered|shows) the {thing} to {1}",
    "{1} (saw|wanted|asked for|looked at|admired|likes|wants|talked about|asked about|was looking for) the {thing}",
)
_WENT = (
    "(went|went|went|walked|moved|ran|drove|hurried|travelled|returned|headed|wandered|came|goes|walks|moves|"
    "runs|flew|climbed|rushed|#|#)"
)
MOVES = (
    *[f"{{0}} {_WENT} (to|to|to|into|back to|over to|out to|up to|down to) {{room}}"] * 4,
    "{0} (is|is|was|is now|is sitting|is waiting|is working|stayed|arrived) (in|in|at) {room}",
    "{0} (left for|entered|visited|reached|enters) {room}",
)
GOES_HOME = (f"{{0}} ({_WENT}|{_WENT} back|is|stayed) {{room}}",)
# Someone gets a thing, and is then in a room.
FETCHES = (
    *[f"{{0}} (picked up|took|grabbed|found|bought|takes|has) {_THE}(,|||) and (||then ){_WENT} (to|into) {{room}}"]
    * 2,
    f"{{0}} {_WENT} (to|into) {{room}} (and (picked up|took|found|bought)|with|carrying|holding) ({_THE}|@{{thing}})",
    f"{{0}} (carried|took|brought|carries|takes|dragged) {_THE} into {{room}}",
    f"{{0}} (found|bought|picked up|finds) ({_THE}|@{{thing}}) (in|at) {{room}}",
)
LEAVES = (f"{{0}} ((left|leaves) {{old}} (and {_WENT} to|for)|{_WENT} from {{old}} to) {{room}}",)
NO_MOVING = (
    f"{{0}} ({_DID_NOT} (go|walk|move|return)|never {_WENT}) (to|into) {{room}}",
    "{0} (is not|isn't|was not) (in|at) {room}",
)
_NOW = "(||| now| now| at the end| in the end| right now)"
WHO_HAS = (
    *[f"who (has|has|has got|is holding|holds|is carrying|owns) the {{what}}{_NOW}?"] * 4,
    "who (ends|ended) up with the {what}?",
)
HAS_HE = (f"(does {{who}} (|||still )(have|have|hold|own)|is {{who}} (holding|carrying)) the {{what}}{_NOW}?",)
WHERE_IS = (
    *[f"where is {{what}}{_NOW}?"] * 4,
    "(where (does|did) {what} end up|where (can|would) (I|you) find {what}|(in which|in what) (room|place) is {what})?",
)
IS_IT_THERE = (f"is {{what}} (|||still )(in|in|at) {{room}}{_NOW}?",)

LATER = (
    "(then|then|later|later,|after that,|next,|afterwards,|finally,|soon|in the evening|after lunch,|"
    "the next day|last,|an hour later|eventually|#,) "
)
OPENINGS = (
    "(also,|however,|but|and|in fact,|of course,|luckily,|sadly,|meanwhile,|today|by the way,|as you know,|#,|"
    "yesterday|first|at first|last week) "
)
CLOSINGS = (
    " (too|as well|today|again|every day|this morning|yesterday|these days|for now|at noon|on Monday|anyway|#|"
    "# #|last night|by mistake)"
)
ASIDES = (
    "(it was raining|the weather is fine today|here is a puzzle|nobody else was around|it is getting late)",
    "(think about this|that is all we know|it was a long day|these are the facts|I have a question|the sun is out)",
    "(the # (is|was) (very |)#|# # the #|it is a # #|(nobody|everyone) # #)",
)
LEAD_INS = "(so|so,|now,|tell me:|tell me,|question:|given all this,|then|in that case,|based on this,|well,) "
REMARKS = (
    "(can you explain why?|can you tell me?|do you know?|what do you think?|is that clear?|thanks.|why?)",
    "(please explain.|answer in one word.|think about it.|give me the answer.|I am not sure.)",
)
