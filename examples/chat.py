"""Chats with a language model, whose cache stays on the device and whose tokens are drawn there.

    pip install -r requirements/run.txt
    python examples/chat.py --bits 4 "What is the capital of France?"
    python examples/chat.py --model FOLDER --temperature 0.7 --batch "A haiku, please." "A joke?"

Without a question it reads one from each line of standard input. FOLDER is what onnxruntime-genai's
model builder wrote. Without one, the first run downloads SmolLM2-135M-Instruct and converts it.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

import onnxruntime_ep_reprise as reprise
import smollm2
from generation import Batch, Decoder
from sampling import Sampler, Sampling

Messages = list[dict[str, str]]


@dataclass
class Chat:
    """Answers conversations, one in each row of a batch."""

    batch: Batch
    sampler: Sampler
    tokenizer: Any
    most_tokens: int
    speed: float | None = None

    def answer(self, conversations: Sequence[Messages]) -> Iterator[tuple[int, str]]:
        """Yield each piece of text as it comes, with the number of its conversation."""
        prompts = self.tokenizer.apply_chat_template(
            conversations, add_generation_prompt=True, return_dict=False
        )
        if max(map(len, prompts)) >= self.batch.capacity:
            raise ValueError("the conversation is too long for --capacity")
        stops = {self.tokenizer.eos_token_id, *self.batch.decoder.stops}
        streams = {row: DecodeStream(skip_special_tokens=True) for row in range(len(prompts))}
        counts, times = [0] * len(prompts), []
        for tokens in self.batch.generate(prompts, self.sampler):
            times.append(time.perf_counter())
            for row, token in enumerate(tokens):
                if token is None or row not in streams:
                    continue
                counts[row] += 1
                if token not in stops:
                    yield row, streams[row].step(self.tokenizer.backend_tokenizer, token) or ""
                if token in stops or counts[row] == self.most_tokens:
                    del streams[row]
            if not streams:
                break
        self.speed = 1 / np.median(np.diff(times)) if len(times) > 2 else None

    def report_speed(self) -> None:
        """Say how fast the last answer came."""
        if self.speed:
            print(f"[{self.speed:.0f} tokens a second]", file=sys.stderr)

    def converse(self, start: Messages, questions: Iterable[str]) -> None:
        """Stream an answer to each question in turn, in one conversation."""
        messages = list(start)
        for question in questions:
            messages.append({"role": "user", "content": question.strip()})
            answer = ""
            for _, piece in self.answer([messages]):
                print(piece, end="", flush=True)
                answer += piece
            print()
            self.report_speed()
            messages.append({"role": "assistant", "content": answer})

    def answer_together(self, start: Messages, questions: Sequence[str]) -> None:
        """Answer each question in a conversation of its own."""
        answers = [""] * len(questions)
        asked = [[*start, {"role": "user", "content": each}] for each in questions]
        for row, piece in self.answer(asked):
            answers[row] += piece
        for question, answer in zip(questions, answers, strict=True):
            print(f"> {question}\n{answer}")
        self.report_speed()


def make_parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("questions", nargs="*")
    add("--model", type=Path, help="a folder that onnxruntime-genai's model builder wrote")
    add("--batch", action="store_true", help="answer the questions at once, and each by itself")
    add("--temperature", type=float, default=0, help="0 takes the likeliest token")
    add("--top-k", type=int, default=50, help="draw among so many tokens; 0 is all")
    add("--top-p", type=float, default=1, help="draw among the likeliest that make up this chance")
    add("--seed", type=int, help="draw the same tokens in each run")
    add("--capacity", type=int, help="tokens that the cache holds; 2048 if the model allows")
    add("--max-tokens", type=int, default=256, help="of one answer")
    add("--bits", type=int, choices=(32, 4), default=32, help="of SmolLM2's weights")
    add("--folder", type=Path, default=smollm2.FOLDER, help="where SmolLM2 is kept")
    return parser


def run(given: argparse.Namespace) -> None:
    """Load the model and answer."""
    sampling = Sampling(given.temperature, given.top_k, given.top_p, given.seed)
    model = given.model
    decoder = Decoder.read(model) if model else smollm2.decoder(given.folder, given.bits)
    capacity = min(2048, decoder.positions) if given.capacity is None else given.capacity
    if not (0 < capacity <= decoder.positions and given.max_tokens > 0):
        raise ValueError(f"--capacity is from 1 to {decoder.positions}, --max-tokens at least 1")
    tokenizer = AutoTokenizer.from_pretrained(model or smollm2.REPOSITORY)
    start = [] if model else [{"role": "system", "content": "You are a helpful assistant."}]
    questions = given.questions or sys.stdin
    together = [each.strip() for each in questions if each.strip()] if given.batch else []
    reprise.register()
    providers = [reprise.get_ep_name()]
    session = ort.InferenceSession(decoder.path, providers=providers, enable_fallback=False)
    batch = Batch(session, decoder, len(together) or 1, capacity, "webgpu")
    chat = Chat(batch, Sampler(session, sampling), tokenizer, given.max_tokens)
    if together:
        chat.answer_together(start, together)
    elif not given.batch:
        chat.converse(start, questions)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the example."""
    given = make_parser().parse_args(arguments)
    try:
        run(given)
    except KeyError as error:
        print(f"Cannot chat with {given.model}: its configuration lacks {error}", file=sys.stderr)
        return 2
    except (OSError, ValueError) as error:
        print(f"Cannot chat with {given.model or smollm2.REPOSITORY}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
