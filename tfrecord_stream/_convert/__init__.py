"""HDF5 files, folders of images and other TFRecords, as shards. Nothing here imports torch."""
