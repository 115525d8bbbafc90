"""Installs each peer from PyPI into an environment of its own."""

import subprocess
import venv
from importlib.metadata import version
from pathlib import Path

ENVIRONMENTS = Path(__file__).parents[1] / ".peers"
PEERS = {
    "eole": ["eole==0.6.4", "aiohttp"],  # its command imports aiohttp without requiring it
    "mammoth": ["mammoth-nlp[sentencepiece]==0.3.0rc1"],
    "ctranslate2": ["ctranslate2==4.9.5"],
}


def python_of(peer: str) -> Path:
    return ENVIRONMENTS / peer / "bin" / "python"


def install(peer: str) -> None:
    installed = ENVIRONMENTS / peer / "installed"
    if installed.exists():
        return
    venv.create(ENVIRONMENTS / peer, with_pip=True)
    pip = [str(python_of(peer)), "-m", "pip", "install", "--quiet"]
    if peer != "ctranslate2":  # the trainers get the same PyTorch as ours
        subprocess.run([*pip, f"torch=={version('torch').partition('+')[0]}"], check=True)
    subprocess.run([*pip, *PEERS[peer]], check=True)
    installed.touch()


if __name__ == "__main__":
    for name in PEERS:
        install(name)
