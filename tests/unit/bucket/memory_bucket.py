"""Stands in for S3."""


class MemoryBucket:
    """Has the methods of `Bucket` that uploads and downloads use, and keeps the objects in a dictionary."""

    def __init__(self):
        self.objects = {}
        self.range_requests = 0

    def check(self):
        pass

    def get(self, key):
        if key not in self.objects:
            raise FileNotFoundError(key)
        return self.objects[key]

    def get_range(self, key, start, end):
        self.range_requests += 1
        return self.get(key)[start:end]

    def put(self, key, content):
        self.objects[key] = content if isinstance(content, bytes) else b"".join(content)
