"""Keeps the logs of all containers that a node has run, although the kubelet deletes a pod's logs with the pod."""

import os
import threading
from contextlib import suppress


class PodLogs:
    def __init__(self, node_folder):
        self._source, self._kept = node_folder / "var/log/pods", node_folder.with_name("pod-logs")
        self._kept.mkdir()
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._link_new_logs, daemon=True)
        self._thread.start()

    def read(self):
        """Return each log, by its pod's name and the number of restarts before it."""
        return {path.name: path.read_text(errors="replace") for path in sorted(self._kept.iterdir())}

    def close(self):
        self._is_closed.set()
        self._thread.join()

    def _link_new_logs(self):
        while not self._is_closed.wait(0.5):
            with suppress(FileNotFoundError):
                for path in self._source.glob("*/*/*.log"):
                    _, pod, _ = path.parts[-3].split("_")
                    with suppress(FileExistsError):
                        os.link(path, self._kept / f"{pod}.{path.stem}")
