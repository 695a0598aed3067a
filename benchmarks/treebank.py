"""The sentences and the batches that the rivals share with models.cc."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BATCHES = 60
STRIDE = 7919


@dataclass
class Sentence:
    words: list[int]
    tags: list[int]
    chars: list[list[int]]


def intern(table: dict[str, int], key: str) -> int:
    return table.setdefault(key, len(table))


def read_treebank(data: Path) -> tuple[list[Sentence], int, int, int]:
    words: dict[str, int] = {}
    tags: dict[str, int] = {}
    chars: dict[str, int] = {}
    sentences = []
    for block in (data / "ud-ewt/train.conllu").read_text().split("\n\n"):
        rows = [r for r in (line.split("\t") for line in block.splitlines()) if r[0].isdigit()]
        if rows:
            sentences.append(
                Sentence(
                    [intern(words, r[1]) for r in rows],
                    [intern(tags, r[3]) for r in rows],
                    [[intern(chars, c) for c in r[1]] for r in rows],
                )
            )
    return sentences, len(words), len(tags), len(chars)


def make_batches(items: list[Any], size: int, length: Callable[[Any], int],
                 bucketed: bool) -> list[list[Any]]:
    """Batches from a fixed scattered sample; `bucketed` groups them by length."""
    sample = [items[k * STRIDE % len(items)] for k in range(max(size * BATCHES, 600))]
    if bucketed:
        sample.sort(key=length)
    return [sample[i:][:size] for i in range(0, len(sample), size)]
