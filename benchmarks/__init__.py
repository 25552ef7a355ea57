"""What `hybrid_report.py` times, and its page. None of this is in the wheel."""
