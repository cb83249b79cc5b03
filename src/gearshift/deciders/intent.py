"""What a person's later message means: a new request, an approval, thanks or a complaint."""

from __future__ import annotations

import re
from typing import cast

from gearshift.routing.person import Intent

_OPENING = 300  # the stance is in the first words; what follows is usually pasted
_LONGEST_THANKS = 160
_FIRST_SENTENCE = re.compile(r"([^.!:\n]{4,60})[.!:\n]\s+\S")
# Mistaking a request for thanks could send it to too low a tier; missing a thank-you costs one dear step.
# A complaint buys a dearer tier, so it too must be clear.
_SURE = {"thanks": 0.6, "complaint": 0.7, "approval": 0.4}
# An order that opens a clause, as in "thanks! now do it", which the thanks would drown out.
_ORDER = re.compile(
    r"(^|[,.!;:-] *|\b(now|please|pls|and|so|let's|thanks|thx) )"
    r"(do (it|that|this|them|so|the)|go (for|ahead|on)|implement|apply|proceed|continue|fix|build|run|ship|start"
    r"|next (step|one))\b(?!'s| (works|worked|is|was|looks|passes|passed|did)\b)",
    re.IGNORECASE,
)


def intent_of(text: str) -> Intent:
    from gearshift.deciders.grams import grams  # numpy loads only once there is a second message

    # "That didn't work." decides it, whatever is pasted after.
    if (opening := _FIRST_SENTENCE.match(text)) and grams("intent").probabilities(opening[1])["complaint"] > 0.95:
        return "complaint"
    odds = grams("intent").probabilities(text[:_OPENING])
    intent = max(odds, key=odds.__getitem__)
    if intent == "request" or (intent == "thanks" and len(text) > _LONGEST_THANKS):
        return "request"
    if intent == "thanks" and _ORDER.search(text):
        return "approval"
    if odds[intent] >= _SURE[intent]:
        return cast(Intent, intent)
    # Unsure, but probably no new request: carrying on with the same work is the safe reading.
    return "approval" if odds["approval"] + odds["complaint"] >= 0.5 else "request"
