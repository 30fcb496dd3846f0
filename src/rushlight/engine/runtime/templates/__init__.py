"""Plans that hold for a whole kind of shape.

A planner that keeps meeting new sizes is run once on symbols (`learning`, `symbols`). What it
compared becomes a template's checks, and what it returned becomes the template's steps (`writing`).
Native code then makes the very plan that the planner would, for any sizes that pass (`machine`).
"""
