"""The engine in this process."""

import functools
import json
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from .._discovery.probe_scheduler import held_servers
from .._host.platforms import system
from .._selection.names import CPU
from .._serialize import from_jsonable
from ..errors import LlamawheelError, ModelError
from ..report import Report
from . import loader, offload
from .handle import ModelHandle, Progress, extract_cause
from .protocol import Capacity, Chat, Handle, Interrupted, Piece, Pooling, Span
from .sampling import SamplingParams
from .settings import LoadParams, plan_embedding_context
from .shim import INTERRUPTED, REFUSED, NativeError, Pointer

P = ParamSpec("P")
T = TypeVar("T")


class Loaded(NamedTuple):
    """Where a model came to run."""

    report: Report
    placement: offload.Placement


def _call_natively(method: "Callable[Concatenate[NativeEngine, P], T]") -> "Callable[Concatenate[NativeEngine, P], T]":
    """Makes a method raise what the Engine protocol says."""

    @functools.wraps(method)
    def call(engine: "NativeEngine", /, *arguments: P.args, **named: P.kwargs) -> T:
        if engine.handle.is_lost_in_fork:
            raise ModelError(
                "a model on a GPU or a server does not survive fork(); load it in the process that uses it"
            )
        try:
            return method(engine, *arguments, **named)
        except NativeError as error:
            if error.status == INTERRUPTED:
                raise Interrupted from None
            if error.status == REFUSED:
                raise ValueError(extract_cause(error)) from None
            raise ModelError(str(error)) from None

    return call


class NativeEngine:
    """Loads a model on the best device that it fits on, and implements `protocol.Engine` with the shim."""

    def __init__(self, params: LoadParams, progress: Progress | None = None) -> None:
        with loader.process_state.lock:
            selection = loader.LoadedSelection(params.request)
            self._shim = selection.shim
            self.handle = ModelHandle(selection.shim, params, progress)
            self._model = self.handle.pointer
            try:
                image_library = _find_image_library(selection) if params.mmproj else ""
                placement = offload.load_model(self.handle, selection, params)
                if params.mmproj:
                    first = placement.devices[0]
                    device = None if first.backend == CPU else selection.open_device(first)
                    self._open_images(image_library, params.mmproj, device)
                if params.chat_template is not None:
                    self._set_chat_template(params.chat_template)
            except BaseException:
                self.handle.close()
                raise
            servers = [used.server for used in placement.devices if used.server]
            held_servers.extend(servers)
            self._release_servers = weakref.finalize(self, _release_servers, servers)

        self.loaded = Loaded(selection.runtime.report, placement)
        self.info = self.handle.info
        options = self.handle.options
        context_size = options.kv_cells // options.sequences
        is_on_cpu = placement.devices[0].backend == CPU
        self.capacity = Capacity(context_size, self.handle.batch_size, options.sequences, is_on_cpu)
        # Only a GPU of this machine works while the call has returned. A recurrent state cannot drop a wrong guess.
        is_all_on_gpus = not is_on_cpu and not servers and placement.gpu_layers > self.info.layers
        self._runs_ahead = is_all_on_gpus and not self.info.has_recurrent_state
        self._deleters: dict[Handle, Callable[[Pointer], None]] = {}
        self._embedding_batch_size = 0

    @_call_natively
    def tokenize(self, text: bytes, add_special: bool, parse_special: bool) -> list[int]:
        return self._shim.tokenize(self._model, text, add_special, parse_special)

    @_call_natively
    def detokenize(self, tokens: list[int], special: bool) -> bytes:
        return self._shim.detokenize(self._model, tokens, special)

    @_call_natively
    def get_piece(self, token: int) -> Piece:
        return Piece(*self._shim.read_piece(self._model, token))

    @_call_natively
    def list_special_texts(self) -> list[str]:
        return self._shim.list_special_texts(self._model)

    @_call_natively
    def open_chat(self, request: str) -> Chat:
        chat, rendered = self._shim.create_chat(self._model, request)
        self._deleters[chat] = self._shim.delete_chat
        described: Chat = from_jsonable(Chat, json.loads(rendered) | {"handle": chat}, "chat")
        return described

    @_call_natively
    def parse_reply(self, chat: Handle, pieces: list[tuple[int, str]], is_complete: bool) -> dict[str, Any]:
        for token, text in pieces:
            self._shim.append_to_reply(chat, token, text.encode())
        message: dict[str, Any] = json.loads(self._shim.parse_reply(chat, is_complete))
        return message

    @_call_natively
    def open_sampler(self, params: SamplingParams, chat: Handle | None) -> Handle:
        sampler = self._shim.create_sampler(self._model, params, chat)
        self._deleters[sampler] = self._shim.delete_sampler
        return sampler

    def release(self, handle: Handle) -> None:
        self._deleters.pop(handle)(handle)

    @_call_natively
    def measure_image(self, file: bytes) -> tuple[int, int]:
        return self._shim.measure_image(self._model, file)

    @_call_natively
    def decode(self, spans: Sequence[Span]) -> list[int | str | None]:
        tokens, error = self._shim.decode(self._get_context(), spans, self._runs_ahead)
        outcomes: list[int | str | None] = []
        for span, token in zip(spans, tokens, strict=True):
            if span.sampler is None:
                outcomes.append(None)
            else:
                outcomes.append(error if token < 0 else token)
        return outcomes

    @_call_natively
    def decode_image(self, file: bytes, sequence: int, position: int) -> None:
        self._shim.decode_image(self._get_context(), file, sequence, position)

    @_call_natively
    def encode(self, tokens: list[int]) -> None:
        self._shim.encode(self._get_context(), tokens)

    @_call_natively
    def read_logits(self, span: int) -> list[float]:
        return self._shim.read_logits(self._get_context(), span)

    @_call_natively
    def read_logprobs(self, span: int, token: int, count: int) -> list[tuple[int, float]]:
        return self._shim.read_logprobs(self._get_context(), span, token, count)

    @_call_natively
    def truncate(self, sequence: int, position: int) -> bool:
        return self._shim.truncate_sequence(self._get_context(), sequence, position)

    @_call_natively
    def measure_sequence(self, sequence: int) -> int:
        return self._shim.measure_sequence(self._get_context(), sequence, checkpoint=False)

    @_call_natively
    def save_sequence(self, sequence: int, checkpoint: bool) -> bytes:
        return self._shim.save_sequence(self._get_context(), sequence, checkpoint)

    @_call_natively
    def restore_sequence(self, sequence: int, checkpoint: bool, state: bytes) -> None:
        self._shim.restore_sequence(self._get_context(), sequence, checkpoint, state)

    @_call_natively
    def embed(self, texts: list[list[int]], pooling: Pooling) -> list[list[float]]:
        contexts = self.handle.contexts
        token_count = sum(map(len, texts))
        # A model either embeds or ranks. Its context for that grows with the largest batch so far.
        if pooling not in contexts or token_count > self._embedding_batch_size:
            if pooling in contexts:
                self._shim.close_context(contexts.pop(pooling))
            options = plan_embedding_context(self.handle.options, self.info, pooling, token_count)
            contexts[pooling], self._embedding_batch_size = self._shim.open_context(self._model, options)
        values = self._shim.embed(contexts[pooling], texts)
        size = len(values) // len(texts)
        return [values[start : start + size] for start in range(0, len(values), size)]

    def take_loss(self) -> None:
        return None

    def interrupt(self, is_on: bool) -> None:
        self._shim.interrupt_model(self._model, is_on)

    def count_activity(self) -> int:
        return self._shim.get_activity(self._model)

    def close(self) -> None:
        self.handle.close()
        self._release_servers()

    def _get_context(self) -> Pointer:
        """A child of fork() opens its own."""
        contexts = self.handle.contexts
        if "generate" not in contexts:
            contexts["generate"], _ = self._shim.open_context(self._model, self.handle.options)
        return contexts["generate"]

    def _open_images(self, library: str, path: str, device: Pointer | None) -> None:
        try:
            self._shim.open_images(self._model, library, path, device)
        except NativeError as error:
            raise ModelError(f"{path} cannot be used as this model's mmproj: {extract_cause(error)}") from None
        except OSError as error:
            raise ModelError(f"the tools wheel's image library does not load: {error}") from None

    def _set_chat_template(self, source: str) -> None:
        try:
            self._shim.set_chat_template(self._model, source)
        except NativeError as error:
            raise ValueError(str(error)) from None


def _find_image_library(selection: loader.LoadedSelection) -> str:
    from .._discovery.tools_wheel import find_tools_file

    try:
        return find_tools_file(selection.core, selection.settings.cache_dirs, system.name_library("mtmd"))
    except LlamawheelError as error:
        raise ModelError(f"images need the tools extra: {error}") from None


def _release_servers(servers: list[str]) -> None:
    for server in servers:
        held_servers.remove(server)
