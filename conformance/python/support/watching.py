"""One view of both watch styles: the sync SDK polls, and the async SDK calls back."""

from support.target import unique, wait_for

_MARK = "mark-"


class Watch:
    def __init__(self, sdk, sbx, folder: str, **options) -> None:
        self._sbx = sbx
        self._folder = folder
        self._polled = not sdk.is_async
        self._events = []
        if sdk.is_async:
            options["on_event"] = self._events.append
        self.handle = sbx.files.watch_dir(folder, **options)

    def events(self) -> list:
        """Every event since the last call. It makes a change of its own, to know that none is still on its way."""
        mark = _MARK + unique()
        self._sbx.commands.run(f"mkdir {self._folder}/{mark}")

        def arrived() -> bool:
            if self._polled:
                self._events.extend(self.handle.get_new_events())
            return any(event.name == mark for event in list(self._events))

        wait_for(arrived, "a watch event")
        events = [event for event in self._events if not event.name.startswith(_MARK)]
        self._events.clear()
        return events

    def changes(self) -> list[tuple[str, str]]:
        return [(event.type.value, event.name) for event in self.events()]
