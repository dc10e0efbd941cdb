"""Reading git repositories. Nothing here changes one."""
