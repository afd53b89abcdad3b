"""Write the codebooks of ggml's iq types, as the gguf package has them, for kernels/cast/codebook.rs."""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).parent.parent / "crates/tensorcask/src/kernels/cast/codebooks.bin"
KINDS = [quants.IQ1_S, quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S]


def main() -> None:
    for kind in KINDS:
        kind.init_grid()  # type: ignore[no-untyped-call]
    TARGET.write_bytes(b"".join(np.asarray(kind.grid).astype(np.int8).tobytes() for kind in KINDS))


if __name__ == "__main__":
    main()
