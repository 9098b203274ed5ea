"""A cheap estimate of what text costs a model, with no tokenizer to download."""

import re

# Qwen, Llama and SmolLM tokenizers spell out digits, and cut long or camel-case words in pieces.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,7}|[A-Z]{1,3}|[!-/:-@\[-`{-~]{1,2}|\s{2,16}|[^ ]")


def count_tokens(text: str) -> int:
    """About as many tokens as a byte-pair tokenizer makes of logs, objects and prose."""
    return _PIECE.subn("", text)[1]
