"""The nouns and errors that every layer shares."""
