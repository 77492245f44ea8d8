"""Message passing on discrete factor graphs."""
