"""Piper and Kokoro, from their ONNX files: time for a sentence, loading time and memory."""

import json
import pickle
import random
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .layer import close, require
from .report import console, duration, progress, show, times
from .speech_engines import DEFAULT_PRECISION, Feed, Footprint, Run, load
from .timing import settle, use_threads

# A paragraph about a harbour, as eSpeak NG pronounces it. A sentence is a run of its words.
WORDS = """
ðə hˈɑːbə wɒz stˈɪl ɐslˈiːp wɛn ðə fˈɜːst bˈəʊt kˈeɪm bˈak, lˈəʊ ɪnðə wˈɔːtə and tɹˈeɪlɪŋ ɡˈʌlz.
ɐ bˈɔɪ ɒnðə wˈɔːl kˈaʊntɪd ðə kɹˈeɪts az ðeɪ wɜː lˈɪftɪd ˈaʊt, lˈɒst hɪz plˈeɪs twˈaɪs, and bɪɡˈan
ɐɡˈɛn. baɪ nˈuːn ðə mˈɑːkɪt had sˈəʊld ˈɛvɹɪθˌɪŋ ɛksˈɛpt ðə kɹˈabz, wˌɪtʃ nˈəʊbɒdi wˈɒntɪd, and ðə
wˈɪnd had tˈɜːnd tə ðə nˈɔːθ. hɪz ɡɹˈandmʌðə sˈɛd ðˌatɪt wʊd ɹˈeɪn bɪfˌɔː dˈɑːk, and fɔː wˈʌns ʃiː
wɒz ɹˈɒŋ.
""".split()  # noqa: RUF001, SIM905
LENGTHS = 50
WARM_UP = 3  # sentences
PEERS = ["ONNX Runtime", *["OpenVINO"] * bool(find_spec("openvino"))]


class Voice(NamedTuple):
    path: str
    feed: Callable[[str], Feed]  # for a sentence's phonemes
    words: range  # in a sentence


def _download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def piper() -> Voice:
    name = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    config = json.loads(Path(_download(name[0], f"{name[1]}.json")).read_text("utf-8"))

    def feed(phonemes: str) -> Feed:
        padded = f"^_{'_'.join(phonemes)}_$"
        ids = [number for phoneme in padded for number in config["phoneme_id_map"][phoneme]]
        # Without noise, so that every engine says the same. It is drawn all the same.
        scales = np.array([0, 1, 0], np.float32)
        return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}

    return Voice(_download(*name), feed, range(5, 21))


def kokoro() -> Voice:
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    tokenizer = json.loads(Path(_download(repository, "tokenizer.json")).read_text("utf-8"))
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)

    def feed(phonemes: str) -> Feed:
        ids = [0, *(tokenizer["model"]["vocab"][phoneme] for phoneme in phonemes), 0]
        return {"input_ids": np.array([ids]), "style": style, "speed": np.ones(1, np.float32)}

    return Voice(_download(repository, "onnx/model.onnx"), feed, range(3, 13))


VOICES = {"piper": piper, "kokoro": kokoro}
NAMES = tuple(VOICES)


def sentences(voice: Voice, count: int, seed: int) -> list[Feed]:
    """All different."""
    spans = [(start, n) for n in voice.words for start in range(len(WORDS) - n)]
    chosen = random.Random(seed).sample(spans, count)
    return [voice.feed(" ".join(WORDS[start : start + n])) for start, n in chosen]


def speech(name: str, threads: int, rounds: int) -> None:
    """Each round is two new sentences."""
    chosen = [known for known in NAMES if any(part in known for part in name.split(","))]
    use_threads(threads)
    speeds, footprints = [], []
    for model in progress(chosen):
        voice = VOICES[model]()
        check(voice, model)
        footprints += [(model, *row) for row in footprint_rows(voice, threads)]
        speeds += [(model, *row) for row in speed_rows(voice, 2 * rounds)]
    if chosen:
        columns = ["model", "engine", ">mean time", ">autoconv's lead", ">median lead"]
        columns += [">failed", ">of another length"]
        show("Speech from ONNX files, a new sentence on every call", columns, speeds)
        columns = ["model", "engine", ">import", ">to the first result", ">longest alone"]
        show("Loading, and memory", [*columns, f">{LENGTHS} lengths", ">growth"], footprints)


def check(voice: Voice, name: str) -> None:
    """Each region against ONNX Runtime, on the same inputs.

    Kokoro's waveform cannot be compared as a whole. It takes the phase of near-silence, so that
    ONNX Runtime's own result changes by a fifth or more with its level of optimisation.
    """
    from autoconv.onnx import InferenceSession
    from autoconv.onnx.program import Region

    session, (feed,) = InferenceSession(voice.path), sentences(voice, 1, seed=0)
    require(session.explain(feed).convolutions > 0, name)
    values = dict(feed)
    for part in session._program.parts:
        results = part.run(values, None)
        if isinstance(part, Region):
            require(all(map(close, results, part.run_hosted(values, None))), name)
        values.update(zip(part.outputs, results, strict=True))


def speed_rows(voice: Voice, count: int) -> list[tuple[object, ...]]:
    """Mean times, so that what an engine spends on a new length counts."""
    runs = {"autoconv": load("autoconv", voice.path)}
    for engine in [*PEERS, *[DEFAULT_PRECISION] * ("OpenVINO" in PEERS)]:
        try:
            runs[engine] = load(engine, voice.path)
        except RuntimeError as error:
            console.print(f"{engine} cannot load {Path(voice.path).name}: {str(error)[:500]}")
    tried = [_turns(runs, feed) for feed in sentences(voice, WARM_UP + count, seed=1)][WARM_UP:]
    rows = []
    for engine in runs:
        pairs = [(turns[engine], turns["autoconv"]) for turns in tried if engine in turns]
        if not pairs:
            rows.append((engine, None, None, None, count, None))
            continue
        theirs, ours = (mean(turn.seconds for turn in side) for side in zip(*pairs, strict=True))
        differing = sum(first.samples != second.samples for first, second in pairs)
        usual = median(first.seconds / second.seconds for first, second in pairs)
        leads = times(theirs / ours), times(usual)
        rows.append((engine, duration(theirs), *leads, count - len(pairs), differing))
    return rows


class Turn(NamedTuple):
    seconds: float
    samples: int


def _turns(runs: dict[str, Run], feed: Feed) -> dict[str, Turn]:
    """Of the engines that can say this sentence. In bfloat16, durations may overflow."""
    turns = {}
    for engine in random.sample(list(runs), len(runs)):
        settle()
        start = perf_counter()
        try:
            samples = runs[engine](feed).size
        except RuntimeError:
            if engine == "autoconv":
                raise
        else:
            turns[engine] = Turn(perf_counter() - start, samples)
    return turns


def footprint_rows(voice: Voice, threads: int) -> list[tuple[str, ...]]:
    feeds, rows = sentences(voice, LENGTHS, seed=2), []
    first = in_a_fresh_process("autoconv", voice.path, threads, feeds)  # which compiles the kernels
    by_length = [feeds[index] for index in np.argsort(first.samples)]
    for engine in ["autoconv", *PEERS]:
        measure = partial(in_a_fresh_process, engine, voice.path, threads)
        try:
            varied, longest = measure(feeds), measure(by_length[-1:])
            loads = [measure([by_length[LENGTHS // 2]]) for _ in range(3)]
        except subprocess.CalledProcessError:
            if engine == "autoconv":
                raise
            continue
        spent = min(each.importing for each in loads), min(each.loading for each in loads)
        sizes = [f"{used.memory / 1e6:.0f} MB" for used in (longest, varied)]
        rows.append((engine, *map(duration, spent), *sizes, times(varied.memory / longest.memory)))
    return rows


def in_a_fresh_process(engine: str, path: str, threads: int, feeds: list[Feed]) -> Footprint:
    settle()
    output = subprocess.run(
        [sys.executable, "-m", f"{__package__}.speech_engines"],
        input=pickle.dumps((engine, path, threads, feeds)),
        cwd=Path(__file__).parents[1],
        capture_output=True,
        check=True,
    ).stdout
    return Footprint(*json.loads(output.splitlines()[-1]))
