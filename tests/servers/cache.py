"""Token counts and a prompt cache. Unlike the real ones it has no minimum length and never expires."""

import hashlib
import threading

from .common import tokens

IMAGE_TOKENS = 100


def size(entry):
    return IMAGE_TOKENS if entry.kind == "image" else tokens(entry.text)


class PrefixCache:
    def __init__(self):
        self._stored = set()
        self._lock = threading.Lock()

    def use(self, request):
        """Store the request's prefixes and return the tokens (read, written)."""
        digest = hashlib.sha256(f"{request.wire} {request.model}".encode())
        prefixes, total = [], 0
        for entry in request.entries:
            digest.update(ascii((entry.kind, entry.role, entry.id, entry.name, entry.text)).encode())
            total += size(entry)
            prefixes.append((digest.digest(), total, entry.marked))
        # Anthropic stores only at markers, and bills for it. The others store every prefix for nothing.
        explicit = request.wire == "anthropic"
        kept = {key: count for key, count, marked in prefixes if marked or not explicit}
        reach = max(kept.values(), default=0)
        with self._lock:
            read = max((count for key, count, _ in prefixes if count <= reach and key in self._stored), default=0)
            self._stored.update(kept)
        return read, reach - read if explicit else 0
