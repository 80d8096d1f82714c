"""Series in continuous time from SciPy's matrix exponential, as an independent answer."""

import numpy as np
import pandas as pd
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import multivariate_normal


def process_covariance(drift, diffusion, times):
    """Return the stationary covariances of the processes at all the times, one occasion after another."""
    drift = np.atleast_2d(drift)
    stationary = solve_continuous_lyapunov(drift, -np.atleast_2d(diffusion))

    def between(later, earlier):
        return expm(drift * (later - earlier)) @ stationary if later >= earlier else between(earlier, later).T

    return np.block([[between(first, second) for second in times] for first in times])


def observed_covariance(drift, diffusion, times, loadings=None, errors=0.0, between=0.0):
    """`errors` is the covariance of the white noise, and `between` that of a person's means."""
    each = np.eye(len(times))
    loadings = np.eye(len(np.atleast_2d(drift))) if loadings is None else np.atleast_2d(loadings)
    weights, square = np.kron(each, loadings), np.zeros((len(loadings), len(loadings)))
    of_processes = weights @ process_covariance(drift, diffusion, times) @ weights.T
    return of_processes + np.kron(each, square + errors) + np.kron(np.ones_like(each), square + between)


def dense_loglik(frame, names, means, drift, diffusion, **keywords):
    """Return the log-density of one series, with its missing values left out."""
    cov = observed_covariance(drift, diffusion, frame["hour"].to_numpy(), **keywords)
    deviations = (frame[names].to_numpy() - means).ravel()
    seen = ~np.isnan(deviations)
    return multivariate_normal(cov=cov[np.ix_(seen, seen)]).logpdf(deviations[seen])


def simulated_processes(drift, diffusion, times, rng):
    """Return an (occasion, process) stationary series."""
    drift = np.atleast_2d(drift)
    stationary, zeros = solve_continuous_lyapunov(drift, -np.atleast_2d(diffusion)), np.zeros(len(drift))
    states = [rng.multivariate_normal(zeros, stationary)]
    for carry in expm(drift * np.diff(times)[:, None, None]):
        noise = rng.multivariate_normal(zeros, stationary - carry @ stationary @ carry.T, check_valid="ignore")
        states.append(carry @ states[-1] + noise)
    return np.array(states)


def noise_at_uneven_times(names, lengths, seed=0):
    """Return shuffled rows with any values, which serve to compare two log-likelihoods."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(sum(lengths), len(names))), columns=names)
    frame["person"] = np.repeat(np.arange(len(lengths)), lengths)
    frame["hour"] = np.concatenate([rng.exponential(size=length).cumsum() for length in lengths])
    return frame.sample(frac=1, random_state=seed)
