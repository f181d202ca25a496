"""Works with the files in a guest, through its agent.

`filesystem` describes, lists, changes and watches paths, and `transfer` streams a file in or out. Two modules build on
those: `compose` joins files into one, and `replace` writes a file in a single step.
"""
