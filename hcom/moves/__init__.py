"""Moving an agent to another device, or a copy of it. `machine.py` has the rules."""
