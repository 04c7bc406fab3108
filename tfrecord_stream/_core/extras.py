"""How to install what an optional part of the package needs."""

from __future__ import annotations

# As in setup.cfg, which is not there to read once the package is installed.
REQUIREMENTS = {
    "vision": ("pillow>=11",),
    "hdf5": ("h5py>=3.8",),
    "huggingface": ("accelerate>=1.16", "transformers>=5.27"),
    "arrow": ("pyarrow>=18",),
    "spark": ("pyarrow>=18", "pyspark[sql]>=4"),
    "http": ("fsspec[http]>=2024.12",),
    "s3": ("s3fs>=2024.12",),
    "gcs": ("gcsfs>=2024.12",),
    "azure": ("adlfs>=2024.12", "azure-storage-blob>=12.27"),
    "hf": ("fsspec[http]>=2024.12", "huggingface-hub>=2.4"),
}


def install_command(extra: str) -> str:
    """A command that works however this package was installed, and in any shell.

    It names the extra's requirements, since no package index has this package under its name.
    """
    return " ".join(["pip install", *(f'"{each}"' for each in REQUIREMENTS[extra])])
