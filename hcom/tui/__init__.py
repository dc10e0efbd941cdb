"""The dashboard.

`app` holds the screen together. Each tab is a `page.TabPage`, which turns the latest snapshot into
blocks for one `Sheet`. What it asks of the daemon is in `operations.dashboard_views`.
"""
