"""The program of a worker process: reads pickled calls from stdin, and writes their outcomes to stdout."""

import os
import pickle
import signal
import threading
import traceback
from queue import SimpleQueue
from typing import IO

import cloudpickle


def send_message(stream: IO[bytes], message: bytes) -> None:
    """Write `message` so that `pickle.load` reads exactly that many bytes."""
    pickle.dump(message, stream)
    stream.flush()


def _serve_requests() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # LAPACK prints to stdout
    requests = SimpleQueue[bytes]()
    threading.Thread(target=_read_requests, args=[requests], daemon=True).start()
    while True:
        try:
            call = pickle.loads(requests.get())
            response = cloudpickle.dumps((call(), None))
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            response = cloudpickle.dumps((None, error))
        send_message(responses, response)


def _read_requests(requests: SimpleQueue[bytes]) -> None:
    """Queue the requests. The end of stdin means that the parent has ended, so exit even during a call."""
    try:
        stream = os.fdopen(os.dup(0), "rb")
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve_requests()
