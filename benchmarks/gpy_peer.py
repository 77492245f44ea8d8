"""Run by GPy's own interpreter: prints the best time of its parallel EP, and its log evidence."""

import sys
import time

import numpy as np


def main(path: str) -> None:
    import GPy

    data, times = np.load(path), []
    x, labels = data["x"], (data["y"][:, None] > 0).astype(float)
    for _ in range(3):
        kernel = GPy.kern.RBF(x.shape[1], float(data["variance"]), float(data["length"]))
        method = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        start = time.perf_counter()
        log_z = method.inference(kernel, x, GPy.likelihoods.Bernoulli(), labels)[1]
        times.append(time.perf_counter() - start)
    print(min(times), float(log_z))


if __name__ == "__main__":
    main(sys.argv[1])
