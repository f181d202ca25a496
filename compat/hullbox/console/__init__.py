"""Serves the web console, which is a set of static files that call the server's APIs from the browser.

`app` serves the files in `static` with strict security headers. They need no build step. The console has no routes for
data of its own: to show something new, add it to the native API in `hullbox.api`.

The scripts are Preact components, written with htm's `html` templates. Whatever is put into a template stays text.

| Folder in `static` | What it has |
|---|---|
| `api` | The session, requests, and `useLive`, which keeps a component's data up to date |
| `ui` | Buttons, dialogs, forms, tables, notices and charts, which know nothing of sandboxes |
| `app` | Signing in, the navigation, and the table of pages |
| `sandboxes`, `sandbox` | The list of sandboxes, and one sandbox's page |
| `timeline`, `changes`, `terminal`, `desktop`, `files`, `network` | That page's larger tabs |
| `templates`, `team`, `admin` | The other pages |
| `styles` | The style sheets |
| `vendor` | Libraries, which `deploy/vendor` writes |
"""
