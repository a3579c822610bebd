from pathlib import Path


def count():
    return len(Path("assets/large.bin").read_text().split("\n"))
