"""The dashboard and the HTML report. Both only read the store.

Only `app`, `auth_middleware` and `server` need the `web` extra.
"""
