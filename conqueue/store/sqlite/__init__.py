"""A store in one file, on the standard library's sqlite3. store/transactional has its rules."""
