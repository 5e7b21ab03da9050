"""Get a function's executable: from the disk if it is there, or else from the compiler, and then keep it.

The cache rests on parts of JAX that may change, and on a disk. Whatever fails in it, the job compiles.
"""

import logging
import pickle
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from hashlib import sha256
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Traced

from jaxreg.design.cache.describing import Undescribable, describe
from jaxreg.design.cache.environment import environment
from jaxreg.design.cache.folder import Folder, chosen_folder
from jaxreg.design.cache.traces import Digest, calls_back, digest_of
from jaxreg.support.jax_internals import enable_compilation_cache, initialize_lapack

LOADED = "/jaxreg/cache/load_duration"  # an event for `jax.monitoring`

_log = logging.getLogger("jaxreg.cache")


@dataclass(frozen=True)
class Digested:
    """A static argument that stands for a user's function. The fields that are compared make its key."""

    digest: Digest | None  # None if the function is opaque


def executable(jitted: Any, leaves: list, function: Any, signature: Any) -> Compiled:
    """`jitted`, for these arguments. `signature` has their types and devices, and the compiler's options.

    `function` is all that determines what `jitted` computes. If it can be described, that is the key, and
    nothing is traced to find the entry. If not, the key comes from the trace.
    """
    name, entry, traced = jitted.__name__, None, None
    with _harmless(name):
        if folder := chosen_folder():
            entry = _Entry(folder, name, leaves, signature)
    if entry and not entry.name_by_description(function):
        traced = jitted.trace(*leaves)
        entry = entry if entry.name_by_trace(traced) else None
    with _harmless(name):
        if entry and (loaded := entry.load()):
            return loaded
    traced = traced or jitted.trace(*leaves)
    # JAX's own cache, if it is on, would keep a second copy, and one of a program that holds rows.
    with enable_compilation_cache(False):
        compiled = traced.lower().compile()
    with _harmless(name):
        if entry and not calls_back(traced.jaxpr):
            entry.store(compiled)
    return compiled


class _Entry:
    def __init__(self, folder: Folder, name: str, leaves: list, signature: Any) -> None:
        self._folder, self._name, self._client = folder, name, _client(leaves)
        self._setting = describe(signature) + environment(self._client)
        self._key, self._out_tree = "", None

    def name_by_description(self, function: Any) -> bool:
        with _harmless(self._name):
            self._key = self._keyed(describe(function, _users_function))
        return bool(self._key)

    def name_by_trace(self, traced: Traced) -> bool:
        with _harmless(self._name):
            self._key, self._out_tree = self._keyed(_public(digest_of(traced.jaxpr))), traced.out_tree
        return bool(self._key)

    def load(self) -> Compiled | None:
        start = time.perf_counter()
        if (content := self._folder.read(self._key)) is None:
            return None
        code, in_tree, out_tree, ids = pickle.loads(zlib.decompress(content))
        if self._client.platform == "cpu":
            initialize_lapack()  # JAX does it only when it lowers a factorization
        devices = {device.id: device for device in self._client.local_devices()}
        out_tree = self._out_tree if out_tree is None else out_tree
        loaded = deserialize_and_load(code, in_tree, out_tree, self._client, [devices[i] for i in ids])
        jax.monitoring.record_event_duration_secs(LOADED, time.perf_counter() - start, fun_name=self._name)
        return loaded

    def store(self, compiled: Compiled) -> None:
        code, in_tree, out_tree = serialize(compiled)
        if self._out_tree is None:
            describe(out_tree)  # so that no object of the user's is pickled
        else:
            out_tree = None
        ids = [device.id for device in compiled.runtime_executable().local_devices()]  # type: ignore[union-attr]
        environment(self._client)  # the trace may have imported a file that has changed
        self._folder.write(self._key, zlib.compress(pickle.dumps((code, in_tree, out_tree, ids)), 1))

    def _keyed(self, computation: str) -> str:
        return f"{self._name.strip('_<>')}-{sha256((computation + self._setting).encode()).hexdigest()}"


def _client(leaves: list) -> Any:
    """Of the devices on which JAX will run a program with these arguments."""
    bound = [a.sharding for a in leaves if isinstance(a, jax.Array) and a.committed]
    if not all(sharding.is_fully_addressable for sharding in bound):
        raise Undescribable("it runs in several processes")
    device = next(iter(bound[0].device_set)) if bound else jax.config.values["jax_default_device"]
    return (device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]).client


def _users_function(value: Any) -> str | None:
    if not isinstance(value, Digested):
        return None
    return _public(value.digest) + describe([getattr(value, f.name) for f in fields(value) if f.compare])


def _public(digest: Digest | None) -> str:
    if digest is None or digest.may_hold_rows:
        raise Undescribable("a user's function is opaque, or closes over an array")
    return digest.value.hex()


@contextmanager
def _harmless(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.debug("%s: %s", name, repr(error))
