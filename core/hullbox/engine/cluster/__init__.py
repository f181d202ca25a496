"""The engine as one of several replicas, over many workers. PostgreSQL decides whatever they could disagree on."""
