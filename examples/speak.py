"""Says a sentence into a WAV file, with a published Piper voice.

Needs `pip install huggingface_hub`, and downloads 64 MB once. English text also needs the program espeak-ng, which
spells it in phonemes; with --ipa the text is phonemes already.
"""

import argparse
import json
import shutil
import subprocess
import unicodedata
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import directrix

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
START, BLANK, END = "^_$"


def phonemes_of(text: str, language: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = subprocess.check_output(command, input=text, encoding="utf-8").splitlines()
    return ", ".join(filter(None, map(str.strip, clauses))) + "."


def speak(model: directrix.Model, voice: dict, phonemes: str) -> np.ndarray:
    symbols = START + unicodedata.normalize("NFD", phonemes)
    ids = [number for symbol in BLANK.join(symbols + END) for number in voice["phoneme_id_map"].get(symbol, ())]
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array(scales, np.float32)}
    return model.run(inputs)["output"].ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--ipa", action="store_true", help="the text is in the International Phonetic Alphabet")
    parser.add_argument("--output", default="speech.wav")
    arguments = parser.parse_args()
    if not (arguments.ipa or shutil.which("espeak-ng")):
        parser.error("install espeak-ng, or give phonemes with --ipa")

    voice = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    phonemes = arguments.text if arguments.ipa else phonemes_of(arguments.text, voice["espeak"]["voice"])
    samples = speak(directrix.load(hf_hub_download(REPOSITORY, VOICE)), voice, phonemes)
    rate = voice["audio"]["sample_rate"]
    with wave.open(arguments.output, "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes((samples * 32767).astype(np.int16))
    print(f"{arguments.output}: {len(samples) / rate:.1f} seconds")


if __name__ == "__main__":
    main()
