"""Made-up outcomes. The small model fails at billing, which no shipped decider knows."""

import json
import random
from itertools import product
from pathlib import Path

_VERBS = ["Fix", "Update", "Check", "Review", "Rework"]
_PLACES = ["for the web app", "on mobile", "before the release", "in the admin area"]
_STYLING = ["button colour", "header font", "footer layout", "icon spacing", "banner image"]
_BILLING = ["invoice tax", "refund amount", "payment currency", "invoice discount", "billing proration"]
STYLING = [f"{verb} the {thing} {place}" for verb, thing, place in product(_VERBS, _STYLING, _PLACES)]
BILLING = [f"{verb} the {thing} {place}" for verb, thing, place in product(_VERBS, _BILLING, _PLACES)]
NEW_STYLING, NEW_BILLING = "Change the sidebar font and colour", "Correct the tax on refunded invoices"
TIERS = """
[tiers.fast]
model = "openai-chat:small"
price = { input = 1, output = 1 }
[tiers.deep]
model = "openai-chat:large"
price = { input = 10, output = 10 }
"""


def task(prompt, group=None, **outcomes):
    cells = {model: {"score": score, "cost": cost} for model, (score, cost) in outcomes.items()}
    return {"group": group, "prompt": prompt, "outcomes": cells}


def write(rows, name="matrix.jsonl"):
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return name


def learnable():
    return [task(text, text.split()[0], small=(text in STYLING, 0.1), large=(1, 1.0)) for text in STYLING + BILLING]


def noise(seed=0):
    draw = random.Random(seed).random
    return [task(text, small=(draw() < 0.5, 0.1), large=(draw() < 0.9, 1.0)) for text in STYLING + BILLING]


def configure(head="", name="own.toml", tiers=TIERS):
    Path(name).write_text(f"{head}\n{tiers}")
    return name
