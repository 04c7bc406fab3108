"""`python -m tfrecord_stream` is the command `tfrecord-stream`."""

from ._cli import main

if __name__ == "__main__":
    main(prog_name="tfrecord-stream")
