"""What `auto` tries: its first choice, the ladder above that, and the set-up of each rung."""
