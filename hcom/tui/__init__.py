"""The dashboard.

`model` is what it asks of the daemon and hears back, and loads no Textual. `app` holds the screen
together. Each tab is a `page.Page`, which turns the latest snapshot into blocks for one `Sheet`.
"""
