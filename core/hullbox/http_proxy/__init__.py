"""Provides the parts that Hullbox's two HTTP proxies share.

The gateway (`hullbox.gateway.proxy`) carries requests from a sandbox to the internet. The front end
(`hullbox.web.proxy`) carries requests from a client to a port of a sandbox. Each decides for itself what may pass,
and both use these modules to move it:

- `headers` removes the headers that describe only one hop of a message's path.
- `http1` reads and writes HTTP/1.1 messages on a stream.
- `streams` copies bytes from one stream to another.
- `duplex` runs the two directions of a connection at once, and leaves no task behind.

The native API and the command line share two more. `tunnel` joins a TCP connection to whatever carries it, and
`websocket` is such a carrier.
"""
