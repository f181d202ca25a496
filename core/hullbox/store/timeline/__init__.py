"""Stores the timelines of sandboxes.

Entries come from several processes, some of them in delayed batches, so they do not arrive in order. A writer therefore
only inserts, and takes no lock. The first reader gives the new entries their numbers, in the order of their times. A
number never changes and is never reused, so a missing one is an entry that has been trimmed.

    appending  What runs inside the transactions that store entries, including those of other stores.
    writers    Stores a front end's batches, and marks what a crashed one may have lost.
    reading    Numbers a timeline's entries, and reads them.
    trimming   Measures each team's timelines, and deletes the oldest entries.
"""
