"""The static configuration of the solver. Each distinct value compiles its own program."""

from dataclasses import dataclass

WORKING_SET_SIZES = (256, 512, 1024, 2048)
# The layout of a `SampleStore` that holds all squared distances or inner products.
TABLE = 0
# With more columns than the last width, reading a distance is faster than computing it.
STORE_LAYOUTS = (8, 16, 32, 64, 128, TABLE)


@dataclass(frozen=True, kw_only=True)
class SolverConfig:
    """The defaults suit one CPU core, whose cache holds a working set's block and a tile."""

    store_layouts: tuple[int, ...] = STORE_LAYOUTS  # the program branches on the store's own
    # Beyond this, many short rounds of gradient steps are faster than few long ones.
    max_working_set: int = 1024
    # Smaller working sets that are compiled too. Each adds about 2 s of compilation on two cores.
    gradient_working_sets: tuple[int, ...] = WORKING_SET_SIZES
    # A Newton stage takes the size that holds its free samples, as far as memory allows.
    newton_working_sets: tuple[int, ...] = (512, 1024, 2048, 4096, 8192)
    cholesky_eighths: tuple[int, ...] = (1, 2, 3, 5)  # system sizes, in eighths of the working set
    # A block is stored as contiguous panels of this many columns. At 2,048 rows, products with
    # panels run 2.5 times faster on a CPU than products with one wide matrix.
    panel_width: int = 128
    support_tile: int = 128  # rows and columns of the kernel matrix that are computed at once
    query_tile: int = 256
    fold_chunk: int = 1  # folds that are vmapped together
    work_per_call: float = 4e8  # a call pauses after about this much; see `estimate_entry_work`
    unrolled_projection_steps: int = 0  # 0 loops until the projection has converged
    use_direct_distances: bool = False  # slow, but exact for samples far from the centre
    use_newton: bool = False  # proximal Newton steps instead of accelerated projected gradient

    def for_products(self) -> SolverConfig:
        """Without the settings that kernel products ignore, so that all stages share a program."""
        return SolverConfig(
            store_layouts=self.store_layouts, use_direct_distances=self.use_direct_distances
        )


# With one problem for the whole CPU, tiles are large enough for XLA to spread them over the cores.
SINGLE_PROBLEM_CONFIG = SolverConfig(support_tile=256, query_tile=4096)


def estimate_entry_work(layout: int) -> float:
    """The work of one kernel entry, in about nanoseconds of one CPU core."""
    return 1.5 + (64 if layout == TABLE else layout) / 36
