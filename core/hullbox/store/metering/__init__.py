"""Records what teams consume over time, and adds it up.

Each sandbox, build and volume has a *meter*. That holds copies of the names that it is reported under, and its *rates*,
which are the vCPUs and MiB that it has now. The transaction that changes the resource compares its new rates with the
meter's. If they differ, it stores the time at the old ones as a *span*. Whatever does not change adds no row.

    meters      Starts a meter, and changes its rates.
    resources   Works out the rates of sandboxes, builds and volumes, in the transactions of other stores.
    upkeep      Confirms that VMs still exist, stores traffic, repairs meters and deletes old rows.
    reading     Selects and sums what lies in a period.
    daily_sums  Gets the same sums sooner, from a table that SQLite keeps for each day.
    report      Turns those sums into a report.
    activity    Counts the sandboxes that ran and were created in each step of a period.
"""
