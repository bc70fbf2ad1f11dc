"""Reads the digit in each picture of a folder with Ray Data, on one machine or on a cluster.

Needs `pip install 'ray[data]'`. Set RAY_ADDRESS to use a cluster.
"""

import argparse
from pathlib import Path

import numpy as np
import ray

import directrix


class Reader:
    """Ray makes one in each worker. The model arrives pickled, with its weights, so workers need no shared files."""

    def __init__(self, model: directrix.Model) -> None:
        self.model = model
        model.warm_up()

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = self.model.run({"picture": directrix.Picture(list(batch["image"]))})
        return {"file": batch["path"], "digit": results["digit"], "score": results["probabilities"].max(axis=1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", help="a folder, which every worker must be able to read")
    parser.add_argument("results", help="a folder for Parquet files")
    parser.add_argument("--workers", type=int, default=1, help="how many copies of the model to run")
    arguments = parser.parse_args()

    # Ray counts a worker's processors but does not confine it to them, so the two numbers must agree.
    threads = 1
    model = directrix.load(Path(__file__).with_name("digits.onnx"), threads=threads)
    pictures = ray.data.read_images(arguments.pictures, mode="RGB", include_paths=True)
    pictures.map_batches(
        Reader,
        fn_constructor_args=[model],
        batch_size=64,
        num_cpus=threads,
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
    ).write_parquet(arguments.results)


if __name__ == "__main__":
    main()
