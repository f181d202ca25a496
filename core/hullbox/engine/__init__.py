"""What should exist, and the controllers that make it so.

A change writes its intent to the store, acts through a worker, and then records the result. Every step
can be repeated, so after a crash `Lifecycle.reconcile` finishes or undoes whatever was under way.
"""
