"""One way to stream input: the sync SDK takes an iterable, and the async SDK returns a handle."""


def stream_input(sdk, module, pid: int, pieces: list) -> None:
    if not sdk.is_async:
        module.stream_input(pid, iter(pieces))
        return
    handle = module.stream_input(pid)
    for piece in pieces:
        handle.send(piece)
    handle.close()
