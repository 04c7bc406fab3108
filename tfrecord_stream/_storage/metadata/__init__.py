"""The files that describe data: manifests, schemas, and those of TFDS."""

# What reading and walking a JSON document raises if it is malformed, too deep or of another form.
BAD_DOCUMENT = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
