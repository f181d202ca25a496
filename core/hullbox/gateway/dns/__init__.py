"""Answers a sandbox's DNS queries, whichever server they were addressed to.

DNS could carry data out of a sandbox, so `resolver` never forwards a query. It refuses a name that the policy denies,
and for any other it asks the upstream server a new question.

`cache` remembers which addresses the sandbox was given for each name. The policy accepts a name in a TLS hello or a
Host header only at one of those addresses, so a guest cannot point an allowed name at a server of its choice.
"""
