"""Reports what teams have consumed. The stores do the counting, in the transactions that change resources.

service   Answers queries, measures volumes, and deletes old records.
sampling  Learns from each worker which VMs still exist, and from its gateway how many bytes have passed.
"""
