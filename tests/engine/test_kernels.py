"""The fused operations against their plain twins: under the interpreter, and on a GPU if there is one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton", reason="Triton is only built for Linux")


def output_of(script, *arguments, **variables):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_interpreted_kernels_equal_their_twins():
    errors = output_of("kernel_cases.py", "cpu", TRITON_INTERPRET="1")
    assert len(errors) == 5
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_kernels_in_bf16_are_within_its_rounding():
    errors = output_of("kernel_cases.py", "cuda")
    assert all(error < 0.02 for error in errors.values()), errors


def test_the_published_sizes_compile_and_fit():
    gpus = [(90, 232_448), (89, 101_376)]  # An H100, and an RTX 4090.
    compiled = output_of("compile_kernels.py", json.dumps(gpus))
    for architecture, shared_bytes in gpus:
        kernels = compiled[str(architecture)]
        assert set(kernels) == {
            "product",
            "attend",
            "merge",
            "add_norm",
            "rotate",
            "finish",
            "group_norm_mish",
        }
        assert max(kernel["shared"] for kernel in kernels.values()) <= shared_bytes
        assert kernels["product"]["wgmma"] == kernels["attend"]["wgmma"] == (architecture == 90)
