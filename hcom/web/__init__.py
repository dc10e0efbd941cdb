"""The web page: one more front end on the operations, in a process of its own.

Pages are rendered here. `live` renders their changing regions again and pushes them, and the page's
script patches them in. Every request passes `door` first.
"""
