"""The peak memory of `sevenlink import` on a table of scores, on Linux.

python benchmarks/import_memory.py [ROWS]
"""

import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path


def main(rows: int) -> None:
    generator, text = random.Random(0), "lorem ipsum " * 8
    with tempfile.TemporaryDirectory() as folder:
        with (table := Path(folder, "scores.csv")).open("w") as file:
            file.write("id,input,output,lang,score,quality\n")
            for i in range(rows):
                file.write(f"case-{i},{i} {text},{text},l{i % 5},{int(i % 7 > 0)},{generator.random():.6f}\n")
        flags = ["--score", "score", "--score", "quality", "--range", "quality=0,1", "--store", f"{folder}/store"]
        subprocess.run([sys.executable, "-m", "sevenlink", "import", table, *flags], check=True, capture_output=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"{rows:,} rows, {table.stat().st_size / 2**20:.0f} MB on disk: {peak:.0f} MB at most in memory")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
