"""What compare.py can run. A row is a workload with its flags, or "A vs B" for two of Lode's."""

MATRIX_CELLS = ["mamba", "delta", "gla", "mlstm"]
CELLS = [*MATRIX_CELLS, "mingru"]
CONVOLUTIONS = ["wavenet", "wavenet-gated", "recogniser", "crnn", "depthwise"]
STACKS = ["llama", "llama-long", "gates", "lstm-small"]
SCRIPTS = (
    dict.fromkeys(CELLS, "torch_cells.py")
    | dict.fromkeys(CONVOLUTIONS, "torch_convolutions.py")
    | dict.fromkeys(STACKS, "torch_stacks.py")
)
SPELLINGS = ["--spelling=broadcast", "--spelling=matmul", "--transposed", "--step=recurrence"]
ON_ONE_THREAD = [
    f"{name} --threads=1"
    for name in ["lstm", "lstm --bucketed", "language-model", "llama", "infer --bucketed",
                 "infer --batch=1 --compiled"]
]

SUITES = {
    "workloads": [
        "lstm",
        "lstm --bucketed",
        "gru",
        "custom-cell",
        "char-crf",
        "tree",
        "language-model",
        "infer",
        "infer --bucketed",
        *CELLS,
        *CONVOLUTIONS,
        *STACKS,
    ],
    "one-thread": ON_ONE_THREAD,
    "avx2": [f"{name} --avx2" for name in ON_ONE_THREAD],
    "generation": ["generate --threads=1", "generate --threads=2"],
    "transformers": [
        "attention vs attention-slopes",
        "attention vs attention-table",
        "first-token vs all-logits",
        "beam-1 vs beam-4",
        "parser vs parser-padded",
    ],
    "compiled": [
        f"{name}{mode} --threads=1 --compiled vs {name}{mode} --threads=1"
        for name in ["gates", "wavenet-gated", "wavenet", "llama", "recogniser"]
        for mode in ["", " --infer"]
    ],
    "cells": [
        f"{cell}{mode} --threads={threads}"
        for cell in CELLS
        for mode in ["", " --infer"]
        for threads in [1, 2]
    ],
    "heads": [
        f"{cell}{mode} --head={head} --threads=1"
        for cell in MATRIX_CELLS[1:]
        for mode in ["", " --infer"]
        for head in [16, 24, 64]
    ],
    "spellings": [
        f"{cell} {spelling} --threads=1 vs {cell} --threads=1"
        for cell in MATRIX_CELLS
        for spelling in SPELLINGS
    ],
    "derivatives": [
        " vs ".join(f"{name} --threads=1" for name in names)
        for names in [
            ["penalty"],
            ["penalty-alone"],
            ["infer", "jvp"],
            ["infer", "jvp-weights"],
            ["grad", "hvp"],
            ["grad", "jvp-of-grad"],
            ["grad-weights", "hvp-weights"],
        ]
    ],
    "sizes": [f"lstm --{size}" for size in ["hidden=32", "hidden=100", "hidden=512"]]
    + [f"lstm --batch={batch}" for batch in [1, 8, 256]],
    "scaling": [
        "lstm-concat vs lstm",
        "lstm-plain vs lstm",
        "lstm-plain --compiled vs lstm",
        "lstm-doubled vs lstm-concat",
        "lstm vs lstm --threads=1",
        "lstm --batch=1 --hidden=8 vs lstm --batch=1 --hidden=8 --threads=1",
        "infer --batch=1 --hidden=8 vs infer --batch=1 --hidden=8 --threads=1",
        "lstm --repeat=10 vs lstm",
        "lstm --batch=320 vs lstm",
        "lstm --vocabulary=10 vs lstm",
    ],
}
