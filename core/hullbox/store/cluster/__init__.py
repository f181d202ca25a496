"""What only a cluster keeps. Most of it is one statement of PostgreSQL's own SQL, and every time is the database's."""
