"""How the command line talks to a server. It is no public interface."""
