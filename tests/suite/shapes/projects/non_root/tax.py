import json
from pathlib import Path


def with_tax(cents):
    rates = json.loads(Path("/etc/rates.json").read_text())
    return cents + cents * rates["reduced"] // 100
