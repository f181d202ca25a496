"""Records what runs in each sandbox, and serves that record as the sandbox's timeline.

The stores add the entries for lifecycle changes and egress, in the transactions that record those. Everything else
passes through a front end, where no request may wait for the disk. It is buffered in memory, and stored in batches.

    recorder    What the front ends call in order to record a command, a cell, a file operation or a session.
    commands    Collects one command's output and its end from whoever reads them.
    unattended  Finds out how a command has ended when no client is reading it.
    buffer      Holds the recorded entries, masks them, and stores them.
    replicas    Has every replica store what it holds, before a timeline is read.
    trimming    Applies each team's retention and size limit.
    pages       Reads one page of a timeline, forwards or backwards.
    service     Reads and follows timelines, and puts the parts together.
"""
