"""Ask `gearshift serve` for a tier with TypeSafe's own SDK: python examples/systemone_client.py"""

import os

from typesafe_sdk import Choice, TypeSafeClient

question = Choice(
    instructions="Which model should take the next step?",
    criteria={"fast": "Routine tool use", "deep": "Reasoning or repairs"},
)
address = os.environ.get("TYPESAFE_BASE_URL", "http://127.0.0.1:8000")
with TypeSafeClient(base_url=address, api_key=os.environ.get("GEARSHIFT_TOKEN", "none")) as client:
    for request in ("List the files in this folder.", "Find out why payments are sometimes charged twice."):
        print(f"{client.system_one(request, {'tier': question}).answers['tier'].choice}: {request}")
