"""Rebuild the local decider's weights from the model-labelled sets beside this file: `make weights`.

The encoder's layers are tuned on requests/train, and calibrated on requests/calibration.jsonl.
The test sets are never read here.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from gearshift.deciders import encoder
from gearshift.deciders.grams import WEIGHTS, Grams, features

HERE = Path(__file__).parent
SEED, EPOCHS, BATCH, RATE = 0, 4, 32, 1.5e-4


def rows(pattern):
    return [json.loads(line) for path in sorted(HERE.glob(pattern)) for line in path.read_text().splitlines()]


def fit_grams(name, texts, labels, letters, strength=10):
    vectoriser = TfidfVectorizer(analyzer=lambda text: features(text, letters), min_df=1 if name == "intent" else 2)
    model = LogisticRegression(C=strength, max_iter=1000, class_weight="balanced")
    model.fit(vectoriser.fit_transform(texts), labels)
    weights, bias = model.coef_.T, model.intercept_
    if len(model.classes_) == 2:
        weights, bias = np.hstack([0 * weights, weights]), np.array([0, bias[0]])
    np.savez_compressed(
        WEIGHTS / f"{name}.npz",
        labels=model.classes_.astype(str),
        letters=letters,
        grams=np.frombuffer("\n".join(vectoriser.get_feature_names_out()).encode(), np.uint8),
        idf=vectoriser.idf_.astype(np.float16),
        weights=weights.astype(np.float16),
        bias=bias,
    )


def train_grams():
    requests, foreign, followups = (
        rows("requests/train/*"),
        rows("requests/foreign-train.jsonl"),
        rows("followups/train*"),
    )
    texts = [row["text"] for row in requests]
    fit_grams("level", texts, [row["level"] for row in requests], letters=False)
    fit_grams("type", texts, [row["type"] for row in requests], letters=False)
    # Scraps of English teach that a terse command is no foreign tongue.
    scrap = random.Random(SEED)
    english = texts + [" ".join(scrap.sample(words, min(len(words), 2))) for words in map(str.split, texts)]
    languages = ["english"] * len(english) + ["other"] * len(foreign)
    fit_grams("language", english + [row["text"] for row in foreign], languages, letters=True)
    # First requests teach that a fresh bug report is no complaint.
    first = scrap.sample([row["text"] for row in requests if row["type"] != "noop"], 4000)
    # A word that links a task to the last one does not make it a complaint either.
    first[:600] = [scrap.choice(["Now ", "Next, ", "Also, ", "Ok, now "]) + text for text in first[:600]]
    first += [row["text"] for row in foreign[::3]]
    intents = [row["intent"] for row in followups] + ["request"] * len(first)
    fit_grams("intent", [text[:300] for text in [row["text"] for row in followups] + first], intents, True, strength=30)


def train_encoder():
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    torch.manual_seed(SEED)
    shuffle, requests, published = random.Random(SEED), rows("requests/train/*"), encoder.Encoder()
    tokens = [torch.tensor(published.tokens(row["text"])) for row in requests]
    levels = torch.tensor([row["level"] for row in requests])
    bert = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))
    # Only the layers' matrices are tuned, so that everything else can come from the published file.
    matrices = [weight.requires_grad_() for name, weight in bert.items() if name[:7] == "encoder" and weight.ndim == 2]
    head = torch.nn.Linear(384, 3)
    optimiser = torch.optim.AdamW([*matrices, *head.parameters()], RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, EPOCHS * -(-len(tokens) // BATCH), pct_start=0.1)
    for epoch in range(EPOCHS):
        order = sorted(range(len(tokens)), key=lambda index: len(tokens[index]) + shuffle.random() * 6)
        batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
        shuffle.shuffle(batches)
        for batch in batches:
            ids = torch.nn.utils.rnn.pad_sequence([tokens[index] for index in batch], batch_first=True)
            mask = ids > 0
            with torch.autocast("cpu", torch.bfloat16):
                states = forward(bert, ids)
                logits = head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).float()
            # Ordinal: beside the usual loss, the distance between the running sums, so two levels off costs more.
            truth = torch.nn.functional.one_hot(levels[batch], 3)
            distance = (logits.softmax(1) - truth).cumsum(1).square().sum(1).mean()
            (torch.nn.functional.cross_entropy(logits, levels[batch], label_smoothing=0.03) + distance / 2).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        print(f"epoch {epoch + 1} of {EPOCHS}", flush=True)
    np.savez(WEIGHTS / "layers.npz", **quantised([matrix.detach().numpy().T for matrix in matrices]))
    np.savez(WEIGHTS / "head.npz", weights=head.weight.detach().numpy().T, bias=head.bias.detach().numpy())


def forward(bert, ids):
    """MiniLM in training mode. Written out because transformers needs an older tokenizers than Gearshift does."""
    from torch.nn import functional as f

    def dense(x, name):
        return f.linear(x, bert[f"{name}.weight"], bert[f"{name}.bias"])

    def norm(x, name):
        return f.layer_norm(x, [384], bert[f"{name}.LayerNorm.weight"], bert[f"{name}.LayerNorm.bias"], 1e-12)

    words, places, kinds = (bert[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type"))
    x = f.dropout(norm(words[ids] + places[: ids.shape[1]] + kinds[0], "embeddings"), 0.1)
    for layer in (f"encoder.layer.{number}" for number in range(6)):
        parts = (dense(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        heads = [part.unflatten(2, (12, 32)).transpose(1, 2) for part in parts]
        seen = f.scaled_dot_product_attention(*heads, (ids > 0)[:, None, None]).transpose(1, 2).flatten(2)
        x = norm(x + f.dropout(dense(seen, f"{layer}.attention.output.dense"), 0.1), f"{layer}.attention.output")
        wide = f.gelu(dense(x, f"{layer}.intermediate.dense"))
        x = norm(x + f.dropout(dense(wide, f"{layer}.output.dense"), 0.1), f"{layer}.output")
    return x


def quantised(matrices):
    """Each tuned matrix in int8, under the name of the published one that it most resembles."""
    import onnx

    graph = onnx.load(encoder.locate(None)[0]).graph
    published = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = {}
    for matrix in matrices:
        alike = [name for name, array in published.items() if array.shape == matrix.shape and array.dtype == np.int8]
        name = max(alike, key=lambda name: np.corrcoef(published[name].ravel(), matrix.ravel())[0, 1])
        stem = name.removesuffix("_quantized")
        assert name not in layers and not published[f"{stem}_zero_point"].any()
        # Seven bits, as published: eight overflow on processors without VNNI.
        scale = np.abs(matrix).max(axis=0 if published[f"{stem}_scale"].size > 1 else None) / 64
        layers[name] = np.ascontiguousarray(np.round(matrix / scale).astype(np.int8))
        layers[f"{stem}_scale"] = np.asarray(scale, np.float32).reshape(published[f"{stem}_scale"].shape)
    return layers


def calibrate():
    """Weigh the encoder against the words, and fit the bias, on requests that neither has seen."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    requests, head = rows("requests/calibration.jsonl"), dict(np.load(WEIGHTS / "head.npz"))
    tuned, words = encoder.Encoder(layers=np.load(WEIGHTS / "layers.npz")), Grams(WEIGHTS / "level.npz")
    first = np.array([tuned.pooled(tuned.tokens(row["text"])) @ head["weights"] + head["bias"] for row in requests])
    second = np.array([words.logits(row["text"]) for row in requests])
    levels = np.array([row["level"] for row in requests])

    def logits(mix):
        return mix[0] * first + mix[1] * second + mix[2:]

    def loss(mix):
        return -log_softmax(logits(mix), axis=1)[np.arange(len(levels)), levels].mean() + 0.05 * mix[2:] @ mix[2:]

    mix = minimize(loss, [1, 0, 0, 0, 0]).x
    np.savez(WEIGHTS / "head.npz", **{**head, "mix": mix.astype(np.float32)})
    for name, scores in (("encoder", first), ("words", second), ("both", logits(mix))):
        print(f"calibration set, {name}: {(scores.argmax(1) == levels).mean():.1%} right")


if __name__ == "__main__":
    for stage in sys.argv[1:] or ["train_grams", "train_encoder", "calibrate"]:
        {"train_grams": train_grams, "train_encoder": train_encoder, "calibrate": calibrate}[stage]()
