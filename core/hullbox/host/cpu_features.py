"""Picks the CPU features that a guest can see and come to depend on, from the flags that Linux lists."""

import re

# The other flags describe the host's own kernel and microcode, and change with their updates.
_VISIBLE_TO_GUESTS = re.compile(
    r"(avx|amx|ss?se|xsave|bmi|fma|movdir|sha).*|abm|adx|aes|clflushopt|clwb|clzero|cx16|f16c|fsgsbase|gfni|hle|invpcid"
    r"|la57|movbe|mpx|pcid|pclmulqdq|pdpe1gb|pku|popcnt|rdpid|rdrand|rdseed|rdtscp|rtm|serialize|smap|smep|tsxldtrk"
    r"|umip|vaes|vpclmulqdq|waitpkg"
)


def visible_to_guests(flags: str) -> tuple[str, ...]:
    """Return, in order, the instruction sets and paging modes among the `flags` of /proc/cpuinfo."""
    return tuple(sorted(filter(_VISIBLE_TO_GUESTS.fullmatch, flags.split())))
