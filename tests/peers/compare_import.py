"""Prints how far Actuo is from LeRobot's float32 actions, on what lerobot_policies.py wrote.

    python compare_import.py OUT CASE... [--device cuda]

Errors are shares of each action's range. Where LeRobot also acted in bf16, so does Actuo.
"""

import argparse
import gc
import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from quick_bf16 import QuickBf16

import actuo

sys.path.insert(0, str(Path(__file__).parents[1]))
from peer_cases import CASES, error, our_actions


def compare(out, name, device="cpu"):
    case, expected = CASES[name], json.loads((out / name / "expected.json").read_text())
    tokenizer = None if case.kind == "diffusion" else out / "google/paligemma-3b-pt-224"

    def errors(actions):
        return {
            "max": error(actions, expected),
            "rms": error(actions, expected, lambda e: np.mean(e**2) ** 0.5),
        }

    results = {"lerobot bf16": errors(expected["bf16"])} if "bf16" in expected else {}
    for precision in (precision for precision in ("float32", "bf16") if precision in expected):
        began = time.perf_counter()
        options = {"embodiment": case.embodiment, "tokenizer": tokenizer}
        policy = actuo.load_policy(out / name, device=device, precision=precision, **options)
        load_s = time.perf_counter() - began
        with QuickBf16() if device == "cpu" else nullcontext():
            actions = our_actions(policy, case, len(expected[precision]))
        results[precision] = errors(actions) | {"load_s": load_s}
        del policy
        gc.collect()
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # As on LeRobot's side: it has only ten bits.
    for name in arguments.cases:
        print(json.dumps({name: compare(arguments.out, name, arguments.device)}), flush=True)
