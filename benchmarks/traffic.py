"""How many bytes a model reads for each token that it generates."""

from pathlib import Path
from typing import NamedTuple

import gguf

_F16_BYTES = 2


class Traffic(NamedTuple):
    weights: float
    per_cached_token: float  # of an F16 KV cache

    def count_bytes(self, depth: float) -> float:
        return self.weights + depth * self.per_cached_token


def read_traffic(model: Path) -> Traffic:
    """Counts the chosen experts, and the embeddings only if they are the output layer too."""
    reader = gguf.GGUFReader(model)
    architecture = reader.fields["general.architecture"].contents()
    used, experts = (reader.get_field(f"{architecture}.{key}") for key in ("expert_used_count", "expert_count"))
    expert_share = used.contents() / experts.contents() if used and experts else 1
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in reader.tensors}
    if "output.weight" in sizes:
        del sizes["token_embd.weight"]
    weights = sum(size * expert_share if "_exps" in name else size for name, size in sizes.items())
    cached = [tensor for tensor in reader.tensors if tensor.name.endswith(("attn_k.weight", "attn_v.weight"))]
    return Traffic(weights, _F16_BYTES * sum(int(tensor.shape[1]) for tensor in cached))
