"""Clock, memory gauge and table printer for the benchmarks."""

import time
import tracemalloc


def best_time(job, repeat=3):
    """Seconds of the fastest of `repeat` runs, and the last result."""
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def peak_megabytes(job):
    """The most memory that Python, NumPy and numba allocated and held at once during `job`."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        cells = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
