"""Lets the front-end processes of one machine, called siblings, act as one.

The supervisor starts them together. If one dies, it kills the others and starts them all again. So no sibling ever
takes over another's work, and recovery is the same as with one process.

The first sibling holds whatever must exist only once, such as locks, pools and controllers. The others reach it through
`calls`, which turns a function into one that runs in another process. `mailbox` carries the messages.
"""
