"""Answers queries as nvidia-smi does, from the machine that SIMULATED_CARDS describes as JSON."""

import json
import os
import sys

cards = json.loads(os.environ["SIMULATED_CARDS"])
what, fields = sys.argv[1].removeprefix("--query-").split("=")
if "-i" in sys.argv:
    cards = [card for card in cards if card["uuid"] == sys.argv[sys.argv.index("-i") + 1]]
if what == "compute-apps":
    folder = os.environ.get("SIMULATED_MEMORY")
    workers = (
        [pid for pid in os.listdir(folder) if os.path.exists(f"/proc/{pid}")] if folder else []
    )
    print("\n".join(["blender"] + ["python"] * len(workers)))
    sys.exit()
for field in fields.split(","):
    if any(field not in card for card in cards):
        print(f'Field "{field}" is not a valid field to query.\n')
        sys.exit(2)
for card in cards:
    print(", ".join(card[field] for field in fields.split(",")))
