"""Sends requests to the receivers of webhooks, under the same address rules as sandboxes' egress.

A team chooses a webhook's URL and reads the receiver's reply, so the URL is as untrusted as a guest. This code runs in
the front end's process, and not in the gateway's. It is here because it shares the gateway's rules and its dialer.

    policy  Decides whether a receiver's name and address may be reached.
    client  Looks up the name, asks `policy`, connects to the address that was checked, and reads a bounded reply.
"""
