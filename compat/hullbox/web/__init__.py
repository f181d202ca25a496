"""Serves HTTP, and holds what the native API and E2B's API share. It knows the routes of neither.

`serving` takes a request from the network to the application, and `source_address` finds where it has come from.
`rights` checks that its key may use the route, and `actions` records what it changes. `errors` has the one table that
gives each error its status.

The other modules are tools for handlers. `bodies` and `multipart` read requests, `ranges` evaluates conditional
downloads, `paging` and `timestamps` format parts of replies, `streaming` stops work for a client that has gone, and
`proxy` forwards a request to a server in a sandbox. `csv_export` writes tables for spreadsheets.
"""
