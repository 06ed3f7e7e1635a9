"""Measures one step of an exported policy on one core: python benchmarks/export_latency.py [POLICY]"""

import sys
import time
from pathlib import Path

import numpy as np

from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.deployment.samples import generate_sample_inputs
from cref_cli.export.onnx_file import load_onnx_bytes
from cref_cli.runs import get_pretrained_path

path = Path(sys.argv[1]) if sys.argv[1:] else get_pretrained_path(".onnx")
policy = OnnxPolicy(load_onnx_bytes(path), str(path))
durations_ms = []
for inputs in list(generate_sample_inputs(policy.metadata, 200)) * 50:
    start_time_s = time.perf_counter()
    policy.step(*inputs)
    durations_ms.append(1e3 * (time.perf_counter() - start_time_s))
median_ms, p99_ms = np.percentile(durations_ms, [50, 99])
print(f"median {median_ms:.3f} ms, 99th percentile {p99_ms:.3f} ms, over {len(durations_ms)} steps")
