"""What the tests share: real servers, and ways to look at the host."""
