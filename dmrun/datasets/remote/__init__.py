"""Remote data: OpenML tasks, and https, s3 and gs URLs, which are downloaded into a cache."""
