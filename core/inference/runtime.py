"""Running an exported graph. Nothing here needs the code that trained or exported it."""

import os
from pathlib import Path

from ..arrays import Array
from ..errors import ModelError
from ..threads import resolve_thread_count

# Otherwise the runtime, as it is imported, stores a device id and queues usage events to upload.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


class Session:
    """A graph in ONNX Runtime on the CPU. Safe to share between threads.

    `threads` work on each call; None means one for each core.
    """

    def __init__(self, graph: bytes | Path, threads: int | None = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = resolve_thread_count(threads)
        options.log_severity_level = 4  # failures come as exceptions
        options.enable_mem_pattern = False  # a plan for each input shape would grow without end
        # Spinning between calls would take a core from whoever decodes the next input.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # the runtime's errors share no narrower base
            name = graph if isinstance(graph, Path) else "the model"
            cause = " ".join(str(error).split())
            raise ModelError(f"{name} holds a corrupt graph ({cause}); get a new copy") from error
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def run(self, *arrays: Array) -> list[Array]:
        """The graph's outputs, given its inputs in order."""
        outputs: list[Array] = self._session.run(None, dict(zip(self._inputs, arrays, strict=True)))
        return outputs
