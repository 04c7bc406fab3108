"""The files that describe data: manifests, schemas, and those of TFDS."""
