import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.integration
def test_training_packs_serving_and_back_translation_on_a_pretend_gpu():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("on_a_pretend_gpu.py")]
    environment = os.environ | {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
