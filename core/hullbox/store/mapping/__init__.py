"""Converts between the rows of `hullbox.store.tables` and the values of `hullbox.domain`, without running a query.

There is one module for each module of tables whose rows need converting. This is where a column's stored name meets
the name of its field, and where a row that an earlier release wrote gets the values that it lacks.
"""
