"""Asking git about repositories, and making the worktrees and commits that users ask for."""
