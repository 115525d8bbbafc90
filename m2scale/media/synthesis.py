"""Synthetic speech, by espeak-ng."""

import subprocess
from collections.abc import Sequence

from m2scale.data.order import derive_seed
from m2scale.errors import UserError
from m2scale.media.files import Attached

_LONGEST_CHARACTERS = 2000  # far more than a clip can hold


def speak(text: str, voices: Sequence[str]) -> Attached:
    """Its voice, speed and pitch follow from the text."""
    seed = derive_seed("voice", text)
    voice, speed, pitch = voices[seed % len(voices)], 150 + (seed >> 20) % 50, 30 + (seed >> 40) % 40
    command = ["espeak-ng", "--stdin", "--stdout", "-b", "1", "-v", voice, "-s", str(speed), "-p", str(pitch)]
    plain = text[:_LONGEST_CHARACTERS].replace("[", "(").replace("\x01", "")  # these would start its commands
    try:
        return Attached(text, subprocess.run(command, input=plain.encode(), capture_output=True, check=True).stdout)
    except FileNotFoundError:
        raise UserError("A corpus's 'voices' need the program espeak-ng. Install it.") from None
    except subprocess.CalledProcessError:
        raise UserError(f"espeak-ng has no voice {voice}. espeak-ng --voices lists them.") from None
