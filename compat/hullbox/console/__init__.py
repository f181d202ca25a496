"""Serves the web console, which is a set of static files that call the native API from the browser.

The pages, scripts and styles are in `static`, and need no build step. `app` serves them with strict security headers.
The console has no routes for data of its own: to show something new, add it to the native API in `hullbox.api`.
"""
