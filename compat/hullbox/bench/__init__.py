"""`hullbox bench`: times a server through the stock SDK, each figure beside a baseline from the same run."""
