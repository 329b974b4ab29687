"""Generate text with DistilGPT2, written in plain NumPy, on ndarrays and then on tensors.

The model is `distilbert/distilgpt2`, by Hugging Face, under the Apache 2.0 licence. It is a 350 MB download.
It needs `pip install "tenfold[gpt2]"`.
"""

import argparse
import json
import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tenfold as ten

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
PROMPT = (
    "The lighthouse stood at the end of a long stone pier, and for ninety years its keepers had written the weather "
    "in the same green ledgers. They noted the wind, the height of the waves, the ships that passed and the birds that "
    "struck the glass at night. When the lamp was made automatic, the last keeper carried the ledgers home in a "
    "wheelbarrow and stacked them in his kitchen. Nobody asked for them until a young scientist, who was studying "
    "storms on that coast, heard the story from a fisherman and knocked on the door one morning. The old "
    "man made tea, opened the first volume and began to explain that"
)


def normalise(x, weights, name):
    centred = x - x.mean(axis=-1, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def attend(x, past, heads):
    """The mixed values, and the keys and values of every token so far."""
    count = len(x)
    queries, keys, values = x.reshape(count, 3, heads, -1).transpose(1, 2, 0, 3)
    if past is not None:
        keys, values = np.concatenate([past[0], keys], axis=1), np.concatenate([past[1], values], axis=1)
    scores = queries @ keys.transpose(0, 2, 1) / math.sqrt(keys.shape[-1])
    if count > 1:
        places = np.arange(keys.shape[1])
        scores = np.where(places <= places[-count:, None], scores, -np.inf)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares = shares / shares.sum(axis=-1, keepdims=True)
    return (shares @ values).transpose(1, 0, 2).reshape(count, -1), (keys, values)


def next_token(tokens, start, memory, weights, heads):
    """Read the tokens from position `start` on, add them to the memory, and give the likeliest one to follow."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][start : start + len(tokens)]
    for layer, past in enumerate(memory):
        block = f"h.{layer}"
        projected = linear(normalise(x, weights, f"{block}.ln_1"), weights, f"{block}.attn.c_attn")
        mixed, memory[layer] = attend(projected, past, heads)
        x = x + linear(mixed, weights, f"{block}.attn.c_proj")
        hidden = gelu(linear(normalise(x, weights, f"{block}.ln_2"), weights, f"{block}.mlp.c_fc"))
        x = x + linear(hidden, weights, f"{block}.mlp.c_proj")
    return int((weights["wte.weight"] @ normalise(x[-1], weights, "ln_f")).argmax())


def generate(prompt, count, weights, config):
    """The new tokens, and the seconds that each took. The first includes reading the prompt."""
    memory, tokens, times, start = [None] * config["n_layer"], list(prompt), [], 0
    for _ in range(count):
        began = time.perf_counter()
        token = next_token(tokens[start:], start, memory, weights, config["n_head"])
        times.append(time.perf_counter() - began)
        start = len(tokens)
        tokens.append(token)
    return tokens[len(prompt) :], times


def measure(name, prompt, count, weights, config, repeats):
    tokens, times = generate(prompt, count, weights, config)
    reading = min([generate(prompt, 1, weights, config)[1][0] for _ in range(repeats)])
    each = statistics.median(times[1:])
    print(f"{name:8} prompt {reading * 1e3:6.1f} ms ({times[0] * 1e3:.0f} ms at first), {each * 1e3:5.1f} ms a token")
    return tokens, reading, each


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "prompt", nargs="?", default=PROMPT, help="the text to continue (default: 128 tokens of a story)"
    )
    parser.add_argument("--tokens", type=int, default=60, help="to generate, at least 2 (default: %(default)s)")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on Hugging Face, or in a folder")
    parser.add_argument("--repeats", type=int, default=10, help="readings of the prompt (default: %(default)s)")
    options = parser.parse_args(arguments)
    folder = Path(
        options.model if Path(options.model).is_dir() else snapshot_download(options.model, allow_patterns=FILES)
    )
    config, tokenizer = (
        json.loads((folder / FILES[0]).read_text()),
        Tokenizer.from_file(str(folder / FILES[2])).compile(),
    )
    prompt, limit = tokenizer.encode(options.prompt).ids, config["n_positions"]
    if not prompt or options.tokens < 2 or options.repeats < 1 or len(prompt) + options.tokens > limit:
        parser.error(
            f"it needs a prompt, a repeat and 2 or more tokens, {limit} with the prompt's {len(prompt)} at most"
        )
    arrays = {name.removeprefix("transformer."): array for name, array in load_file(folder / FILES[1]).items()}
    tensors = {name: ten.asarray(array, copy=False) for name, array in arrays.items()}

    print(f"A prompt of {len(prompt)} tokens, and {options.tokens} more. A token's time is the median.")
    # tenfold goes first, since BLAS's threads keep spinning after NumPy has finished.
    tokens, reading, each = measure("tenfold", prompt, options.tokens, tensors, config, options.repeats)
    expected, plain_reading, plain_each = measure("NumPy", prompt, options.tokens, arrays, config, options.repeats)
    if tokens != expected:
        sys.exit(f"The runs disagree:\n{tokenizer.decode(expected)!r}\n{tokenizer.decode(tokens)!r}")
    print(f"The tokens are the same. Speed-up: prompt {plain_reading / reading:.2f}, tokens {plain_each / each:.2f}")
    print(f"\n{options.prompt}{tokenizer.decode(tokens)}")


if __name__ == "__main__":
    main()
