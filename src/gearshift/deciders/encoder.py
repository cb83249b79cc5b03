"""The sentence encoder: MiniLM in int8, from the model hub or from a folder."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from gearshift.deciders.grams import Vector
from gearshift.errors import ConfigError
from gearshift.routing.state import both_ends

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MODEL, TOKENIZER = "onnx/model_quantized.onnx", "tokenizer.json"
TOKENS = 128
"""A longer text is read at both ends."""


class Encoder:
    def __init__(self, folder: Path | None = None, layers: Mapping[str, Any] | None = None) -> None:
        """`layers` replaces the published weights of those names."""
        model, tokenizer = locate(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # texts are short; the other cores are for other threads' texts
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        self._layers = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in (layers or {}).items()}
        for name, value in self._layers.items():
            options.add_initializer(name, value)
        try:
            self._tokenizer = _tokenizer(tokenizer)
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's have no common base
            problem = " ".join(str(error).split())[:200]
            raise ConfigError(
                f"cannot load the encoder in {tokenizer.parent} ({problem}); fetch {REPOSITORY} again"
            ) from None

    def tokens(self, text: str) -> list[int]:
        text = both_ends(text, 16 * TOKENS).encode(errors="replace").decode()
        ids: list[int] = self._tokenizer.encode(text, padding=None, truncation=None).ids
        return ids if len(ids) <= TOKENS else ids[: TOKENS // 2] + ids[-TOKENS // 2 :]

    def pooled(self, tokens: list[int]) -> Vector:
        # One text at a time: activations are quantised over the whole batch, so neighbours would change the result.
        ids = np.array([tokens], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector: Vector = self._session.run(None, inputs)[0][0].mean(axis=0)
        return vector

    def embed(self, text: str) -> Vector:
        """A unit vector."""
        vector = self.pooled(self.tokens(text))
        return vector / np.float32(np.linalg.norm(vector))


@cache
def published_encoder(folder: Path | None = None) -> Encoder:
    """The encoder as published, whose vectors compare texts by their meaning."""
    return Encoder(folder)


@cache
def _tokenizer(path: Path) -> Any:
    return Tokenizer.from_file(str(path)).compile()


@cache
def locate(folder: Path | None) -> tuple[Path, Path]:
    """The model's and the tokenizer's files, fetched once if no folder is named."""
    if folder is None and os.environ.get("GEARSHIFT_ENCODER"):
        folder = Path(os.environ["GEARSHIFT_ENCODER"]).expanduser()
    if folder is None:
        return _fetch(MODEL), _fetch(TOKENIZER)
    model = next((path for path in (folder / MODEL, folder / Path(MODEL).name) if path.is_file()), None)
    if model is None or not (folder / TOKENIZER).is_file():
        raise ConfigError(f"the encoder folder {folder} must hold {MODEL} and {TOKENIZER} from {REPOSITORY}")
    return model, folder / TOKENIZER


def _fetch(name: str) -> Path:
    from huggingface_hub import constants

    # The hub's documented cache layout. Its download client takes longer to import than a route takes in all.
    cached = Path(constants.HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}", "snapshots", REVISION, name)
    if cached.is_file():
        return cached
    from huggingface_hub import hf_hub_download

    if name == MODEL and not constants.HF_HUB_OFFLINE:
        print(f"Fetching {REPOSITORY} (23 MB), once.", file=sys.stderr)
    try:
        return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))
    except Exception as error:  # the hub's, its HTTP client's and the file system's have no common base
        raise ConfigError(
            f"cannot fetch the encoder {REPOSITORY} ({type(error).__name__}); connect once, "
            "or name a folder that holds it in [decider] encoder or GEARSHIFT_ENCODER"
        ) from None
