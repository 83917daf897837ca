"""Decodes the next token while the parent is still reading the last one.

Waking two processes takes as long as a third of a GPU's token, and the GPU would idle meanwhile. So the child guesses
that each reply goes on. The parent never sees a wrong guess: its cell is dropped again, and a token that a sampler has
already chosen is kept until it is asked for.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._engine.protocol import Engine, Handle, Span

Outcome = int | str | None


class _Guess(NamedTuple):
    position: int
    token: int
    sampler: Handle | None


class RunAhead:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._end_tokens = frozenset(engine.info.end_tokens)
        self._next_spans: list[Span] = []
        self._guesses: dict[int, _Guess] = {}  # the extra cell of each sequence
        self._outcomes: dict[Handle | None, Outcome] = {}  # what each sampler has chosen in advance
        self._batch_indices: list[int] = []  # for each span of the last call, its place in the batch that ran

    def decode(self, spans: Sequence[Span]) -> list[Outcome]:
        needed: list[Span] = []
        self._batch_indices = []
        for span in spans:
            self._batch_indices.append(len(needed))
            if len(span.tokens) == 1 and self._guesses.get(span.sequence) == _describe_span(span):
                del self._guesses[span.sequence]
            else:
                self.drop_guess(span.sequence)
                needed.append(span._replace(sampler=None) if span.sampler in self._outcomes else span)
        decoded = self._engine.decode(needed) if needed else []

        outcomes = []
        for span, index in zip(spans, self._batch_indices, strict=True):
            outcomes.append(self._outcomes.pop(span.sampler) if span.sampler in self._outcomes else decoded[index])
        self._next_spans = self._guess_next_spans(spans, outcomes)
        return outcomes

    def advance(self) -> None:
        """Runs the batch that is likely to be asked for next, if there is one."""
        spans, self._next_spans = self._next_spans, []
        for span, outcome in zip(spans, self._engine.decode(spans) if spans else (), strict=True):
            self._guesses[span.sequence] = _describe_span(span)
            self._outcomes[span.sampler] = outcome

    def find_span(self, index: int) -> int:
        """Returns the place in the engine's last batch of a span whose logits may be read."""
        return self._batch_indices[index]

    def drop_guess(self, sequence: int) -> None:
        """Must come before any other use of the sequence."""
        if guess := self._guesses.pop(sequence, None):
            self._engine.truncate(sequence, guess.position)

    def forget_sampler(self, sampler: Handle) -> None:
        """Must come before it is released, since a new one may get the same handle."""
        self._outcomes.pop(sampler, None)
        for sequence, guess in self._guesses.items():
            if guess.sampler == sampler:
                self._guesses[sequence] = guess._replace(sampler=-1)

    def _guess_next_spans(self, spans: Sequence[Span], outcomes: list[Outcome]) -> list[Span]:
        # A recurrent state cannot drop a cell.
        if self._engine.info.has_recurrent_state or not all(span.may_run_ahead for span in spans):
            return []
        next_spans = []
        for span, outcome in zip(spans, outcomes, strict=True):
            if isinstance(outcome, int) and outcome not in self._end_tokens:
                # Nobody has said that there is room for a token after this one.
                next_spans.append(span._replace(position=span.position + 1, tokens=[outcome], may_run_ahead=False))
        return next_spans


def _describe_span(span: Span) -> _Guess:
    return _Guess(span.position, span.tokens[0], span.sampler)
