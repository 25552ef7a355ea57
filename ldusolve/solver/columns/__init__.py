"""Many columns, each an ordinary solve."""
