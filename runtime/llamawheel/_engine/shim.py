"""Calls the C++ shim through ctypes. native/shim/shim.h describes each function."""

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_float, c_int32, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from .._host import dynlib
from .._host.platforms import system
from .protocol import Span
from .sampling import SamplingParams

# enum lw_status
FAILED, INTERRUPTED, CLOSED, REFUSED = -1, -2, -3, -4

Pointer = int

SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result's type, then the arguments'
    "lw_init": (None,),
    "lw_error": (c_char_p,),
    "lw_result": (c_void_p,),
    "lw_take_log": (c_int32,),
    "lw_echo_log": (None,),
    "lw_backend_load": (c_int32, c_char_p, c_void_p),
    "lw_backend_connect": (c_int32, c_void_p, c_char_p, c_void_p),
    "lw_backend_device": (c_int32, c_void_p, c_int32, c_void_p),
    "lw_device_memory_free": (c_int32, c_void_p, c_void_p),
    "lw_model_new": (c_void_p,),
    "lw_model_load": (c_int32, c_void_p, c_void_p),
    "lw_model_add_adapter": (c_int32, c_void_p, c_char_p, c_float),
    "lw_model_get_progress": (c_float, c_void_p),
    "lw_model_get_activity": (c_uint32, c_void_p),
    "lw_model_describe": (c_int32, c_void_p),
    "lw_model_list_metadata": (c_int32, c_void_p),
    "lw_model_interrupt": (None, c_void_p, c_bool),
    "lw_model_recover_from_fork": (None, c_void_p),
    "lw_model_close": (None, c_void_p),
    "lw_model_delete": (None, c_void_p),
    "lw_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_bool, c_bool),
    "lw_detokenize": (c_int32, c_void_p, c_void_p, c_int32, c_bool),
    "lw_token_piece": (c_int32, c_void_p, c_int32),
    "lw_list_special_texts": (c_int32, c_void_p),
    "lw_context_open": (c_int32, c_void_p, c_void_p, c_void_p),
    "lw_context_close": (c_int32, c_void_p),
    "lw_context_measure": (c_int32, c_void_p, c_void_p, c_void_p),
    "lw_kv_truncate": (c_int32, c_void_p, c_int32, c_int32),
    "lw_sequence_measure": (c_int32, c_void_p, c_int32, c_bool, c_void_p),
    "lw_sequence_save": (c_int32, c_void_p, c_int32, c_bool, c_void_p, c_uint64),
    "lw_sequence_restore": (c_int32, c_void_p, c_int32, c_bool, c_char_p, c_uint64),
    "lw_decode": (c_int32, c_void_p, c_void_p, c_int32, c_void_p),
    "lw_encode": (c_int32, c_void_p, c_void_p, c_int32),
    "lw_logits": (c_int32, c_void_p, c_int32),
    "lw_embed": (c_int32, c_void_p, c_void_p, c_int32, c_void_p),
    "lw_sampler_new": (c_int32, c_void_p, c_void_p, c_void_p, c_void_p),
    "lw_sampler_delete": (None, c_void_p),
    "lw_logprobs": (c_int32, c_void_p, c_int32, c_int32, c_int32),
    "lw_chat_set_template": (c_int32, c_void_p, c_char_p),
    "lw_chat_new": (c_int32, c_void_p, c_char_p, c_void_p),
    "lw_chat_delete": (None, c_void_p),
    "lw_chat_append": (c_int32, c_void_p, c_int32, c_char_p, c_int32),
    "lw_chat_parse": (c_int32, c_void_p, c_bool),
    "lw_images_open": (c_int32, c_void_p, c_void_p, c_char_p, c_void_p),
    "lw_image_measure": (c_int32, c_void_p, c_char_p, c_uint64),
    "lw_image_decode": (c_int32, c_void_p, c_char_p, c_uint64, c_int32, c_int32),
}


class _ModelOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("path", c_char_p),
        ("devices", ctypes.POINTER(c_void_p)),
        ("device_count", c_int32),
        ("gpu_layers", c_int32),
        ("threads", c_int32),
        ("mmap", c_bool),
        ("measure_only", c_bool),
    )


class _ContextOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("sequences", c_int32),
        ("kv_cells", c_int32),
        ("batch_size", c_int32),
        ("kv_type", c_char_p),
        ("flash_attention", c_int32),
        ("pooling", c_int32),
        ("all_outputs", c_bool),
    )


class _SamplerOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repeat_penalty", c_float),
        ("seed", c_uint32),
        ("grammar", c_char_p),
        ("schema", c_char_p),
    )


class _Span(ctypes.Structure):
    _fields_ = (
        ("sequence", c_int32),
        ("position", c_int32),
        ("count", c_int32),
        ("wants_logits", c_bool),
        ("may_run_ahead", c_bool),
        ("sampler", c_void_p),
    )


class WeightsOptions(NamedTuple):
    path: str
    devices: Sequence[Pointer]
    gpu_layers: int
    threads: int
    mmap: bool
    measure_only: bool


class ContextOptions(NamedTuple):
    sequences: int
    kv_cells: int
    batch_size: int
    kv_type: str
    flash_attention: int
    pooling: int
    all_outputs: bool


class NativeError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def get_address(array: Any) -> Pointer:
    return ctypes.addressof(array)


def make_pointer_array(values: Sequence[Pointer]) -> object:
    return (c_void_p * len(values))(*values)


def _make_int_array(values: Sequence[int]) -> object:
    return (c_int32 * len(values))(*values)


def _encode_path(path: str) -> bytes:
    return os.fsencode(system.extend_path(path))


def _encode_optional(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


class Shim:
    """The loaded shim. Its methods raise NativeError for a negative status, and forward llama.cpp's log.

    In the shim, a result or an error belongs to the thread that made the call, and lasts until its next call.
    """

    def __init__(self, path: str, on_log: Callable[[int, str], None]) -> None:
        self._library = ctypes.CDLL(path, ctypes.RTLD_LOCAL)
        # Calls through this one keep the GIL. While another thread is busy, taking it back costs 5 ms each time.
        self._quick = ctypes.PyDLL(path, ctypes.RTLD_LOCAL)
        for library in (self._library, self._quick):
            for name, (result_type, *argument_types) in SIGNATURES.items():
                function = getattr(library, name)
                function.restype = result_type
                function.argtypes = argument_types
        self._on_log = on_log
        self._library.lw_init()

    def echo_log(self) -> None:
        self._library.lw_echo_log()

    # Devices

    def load_backend(self, path: str) -> Pointer:
        backend = c_void_p()
        self._check(self._library.lw_backend_load(_encode_path(path), ctypes.byref(backend)))
        return backend.value or 0

    def connect_server(self, rpc_backend: Pointer, endpoint: str) -> Pointer:
        backend = c_void_p()
        self._check(self._library.lw_backend_connect(rpc_backend, endpoint.encode(), ctypes.byref(backend)))
        return backend.value or 0

    def get_device(self, backend: Pointer, index: int) -> tuple[Pointer, str]:
        """Returns the device's handle and its bus id."""
        device = c_void_p()
        bus_id = self._read(self._library.lw_backend_device(backend, index, ctypes.byref(device)))
        return device.value or 0, bus_id.decode(errors="replace")

    def measure_free_memory(self, device: Pointer) -> int:
        free_bytes = c_uint64()
        self._check(self._library.lw_device_memory_free(device, ctypes.byref(free_bytes)))
        return free_bytes.value

    # Models

    def create_model(self) -> Pointer:
        model: Pointer | None = self._quick.lw_model_new()
        if not model:
            raise MemoryError
        return model

    def load_weights(self, model: Pointer, options: WeightsOptions) -> None:
        fields = options._asdict() | {
            "path": _encode_path(options.path),
            "devices": make_pointer_array(options.devices),
        }
        native = _ModelOptions(size=ctypes.sizeof(_ModelOptions), device_count=len(options.devices), **fields)
        self._check(self._library.lw_model_load(model, ctypes.byref(native)))

    def add_adapter(self, model: Pointer, path: str, scale: float) -> None:
        self._check(self._library.lw_model_add_adapter(model, _encode_path(path), scale))

    def get_progress(self, model: Pointer) -> float:
        return float(self._quick.lw_model_get_progress(model))

    def get_activity(self, model: Pointer) -> int:
        return int(self._quick.lw_model_get_activity(model))

    def describe_model(self, model: Pointer) -> bytes:
        return self._read(self._library.lw_model_describe(model))

    def read_metadata(self, model: Pointer) -> dict[str, str]:
        texts = self._read_texts(self._library.lw_model_list_metadata(model))
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def interrupt_model(self, model: Pointer, is_on: bool) -> None:
        self._quick.lw_model_interrupt(model, is_on)

    def recover_from_fork(self, model: Pointer) -> None:
        self._quick.lw_model_recover_from_fork(model)

    def close_model(self, model: Pointer) -> None:
        self._library.lw_model_close(model)

    def delete_model(self, model: Pointer) -> None:
        self._library.lw_model_delete(model)

    # Tokens

    def tokenize(self, model: Pointer, text: bytes, add_special: bool, parse_special: bool) -> list[int]:
        return self._read_ints(self._library.lw_tokenize(model, text, len(text), add_special, parse_special))

    def detokenize(self, model: Pointer, tokens: Sequence[int], special: bool) -> bytes:
        return self._read(self._library.lw_detokenize(model, _make_int_array(tokens), len(tokens), special))

    def read_piece(self, model: Pointer, token: int) -> tuple[bytes, bool]:
        """Returns the token's text, and whether it is special."""
        piece = self._read(self._quick.lw_token_piece(model, token))
        return piece[1:], bool(piece[0])

    def list_special_texts(self, model: Pointer) -> list[str]:
        return self._read_texts(self._library.lw_list_special_texts(model))

    # Contexts

    def open_context(self, model: Pointer, options: ContextOptions) -> tuple[Pointer, int]:
        """Returns the context and its batch size."""
        fields = options._asdict() | {"kv_type": options.kv_type.encode()}
        native = _ContextOptions(size=ctypes.sizeof(_ContextOptions), **fields)
        context = c_void_p()
        batch_size = self._check(self._library.lw_context_open(model, ctypes.byref(native), ctypes.byref(context)))
        return context.value or 0, batch_size

    def close_context(self, context: Pointer) -> None:
        self._check(self._library.lw_context_close(context))

    def measure_context(self, context: Pointer, device: Pointer) -> int:
        used_bytes = c_uint64()
        self._check(self._library.lw_context_measure(context, device, ctypes.byref(used_bytes)))
        return used_bytes.value

    def truncate_sequence(self, context: Pointer, sequence: int, position: int) -> bool:
        return bool(self._check(self._library.lw_kv_truncate(context, sequence, position)))

    def measure_sequence(self, context: Pointer, sequence: int, checkpoint: bool) -> int:
        size = c_uint64()
        self._check(self._library.lw_sequence_measure(context, sequence, checkpoint, ctypes.byref(size)))
        return size.value

    def save_sequence(self, context: Pointer, sequence: int, checkpoint: bool) -> bytes:
        state = ctypes.create_string_buffer(self.measure_sequence(context, sequence, checkpoint))
        self._check(self._library.lw_sequence_save(context, sequence, checkpoint, state, len(state)))
        return state.raw

    def restore_sequence(self, context: Pointer, sequence: int, checkpoint: bool, state: bytes) -> None:
        self._check(self._library.lw_sequence_restore(context, sequence, checkpoint, state, len(state)))

    # Batches

    def decode(self, context: Pointer, spans: Sequence[Span], runs_ahead: bool) -> tuple[list[int], str]:
        """Returns a token or -1 for each span, and the error of a sampler that failed."""
        native = (_Span * len(spans))()
        tokens: list[int] = []
        for index, span in enumerate(spans):
            flags = span.wants_logits, runs_ahead and span.may_run_ahead
            native[index] = _Span(span.sequence, span.position, len(span.tokens), *flags, span.sampler)
            tokens += span.tokens
        status = self._library.lw_decode(context, native, len(spans), _make_int_array(tokens))
        error = self._read_error()
        return self._read_ints(status), error

    def encode(self, context: Pointer, tokens: Sequence[int]) -> None:
        self._check(self._library.lw_encode(context, _make_int_array(tokens), len(tokens)))

    def read_logits(self, context: Pointer, span: int) -> list[float]:
        return self._read_floats(self._library.lw_logits(context, span))

    def read_logprobs(self, context: Pointer, span: int, token: int, count: int) -> list[tuple[int, float]]:
        pairs = self._read(self._library.lw_logprobs(context, span, token, count), item_size=8)
        return list(struct.iter_unpack("if", pairs))

    def embed(self, context: Pointer, texts: Sequence[Sequence[int]]) -> list[float]:
        """Returns the vectors one after another."""
        counts = _make_int_array([len(text) for text in texts])
        tokens = _make_int_array([token for text in texts for token in text])
        return self._read_floats(self._library.lw_embed(context, counts, len(texts), tokens))

    # Samplers and chats

    def create_sampler(self, model: Pointer, params: SamplingParams, chat: Pointer | None) -> Pointer:
        native = _SamplerOptions(
            size=ctypes.sizeof(_SamplerOptions),
            temperature=params.temperature,
            top_k=params.top_k,
            top_p=params.top_p,
            min_p=params.min_p,
            repeat_penalty=params.repeat_penalty,
            seed=params.seed,
            grammar=_encode_optional(params.grammar),
            schema=_encode_optional(params.schema),
        )
        sampler = c_void_p()
        self._check(self._library.lw_sampler_new(model, ctypes.byref(native), chat, ctypes.byref(sampler)))
        return sampler.value or 0

    def delete_sampler(self, sampler: Pointer) -> None:
        self._quick.lw_sampler_delete(sampler)

    def set_chat_template(self, model: Pointer, source: str) -> None:
        self._check(self._library.lw_chat_set_template(model, source.encode()))

    def create_chat(self, model: Pointer, request: str) -> tuple[Pointer, bytes]:
        chat = c_void_p()
        rendered = self._read(self._library.lw_chat_new(model, request.encode(), ctypes.byref(chat)))
        return chat.value or 0, rendered

    def delete_chat(self, chat: Pointer) -> None:
        self._quick.lw_chat_delete(chat)

    def append_to_reply(self, chat: Pointer, token: int, text: bytes) -> None:
        self._check(self._quick.lw_chat_append(chat, token, text, len(text)))

    def parse_reply(self, chat: Pointer, is_complete: bool) -> bytes:
        return self._read(self._library.lw_chat_parse(chat, is_complete))

    # Images

    def open_images(self, model: Pointer, library_path: str, path: str, device: Pointer | None) -> None:
        library = dynlib.open_library(library_path)
        self._check(self._library.lw_images_open(model, library._handle, _encode_path(path), device))

    def measure_image(self, model: Pointer, file: bytes) -> tuple[int, int]:
        cells, positions = self._read_ints(self._library.lw_image_measure(model, file, len(file)))
        return cells, positions

    def decode_image(self, context: Pointer, file: bytes, sequence: int, position: int) -> None:
        self._check(self._library.lw_image_decode(context, file, len(file), sequence, position))

    # Results

    def _check(self, status: int) -> int:
        self._read(status, item_size=0)
        return status

    def _read_ints(self, status: int) -> list[int]:
        return memoryview(self._read(status, item_size=4)).cast("i").tolist()

    def _read_floats(self, status: int) -> list[float]:
        return list(memoryview(self._read(status, item_size=4)).cast("f"))

    def _read_texts(self, status: int) -> list[str]:
        return self._read(status).decode(errors="replace").split("\0")[:-1]

    def _read(self, status: int, item_size: int = 1) -> bytes:
        """Returns the result of the call that gave `status`, which counts its items."""
        # Read first, since taking the log is another call.
        error = self._read_error() if status < 0 else ""
        result = self._copy_result(status * item_size)
        self._forward_log()
        if status < 0:
            raise NativeError(status, error)
        return result

    def _read_error(self) -> str:
        return str(self._quick.lw_error().decode(errors="replace").strip())

    def _forward_log(self) -> None:
        log = self._copy_result(self._quick.lw_take_log())
        for line in log.split(b"\0")[:-1]:
            level = line[0] - ord("0")
            self._on_log(level, line[1:].decode(errors="replace").rstrip())

    def _copy_result(self, size: int) -> bytes:
        return ctypes.string_at(self._quick.lw_result(), size) if size > 0 else b""
