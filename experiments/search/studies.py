"""Optuna's studies, kept in memory. Optuna is imported only once a search needs it, since it is large."""

from typing import TYPE_CHECKING, Any

from jobs.spec.search import SearchSpec

if TYPE_CHECKING:
    from optuna import Study


def new_study(spec: SearchSpec, **parts: Any) -> "Study":
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.create_study(direction="minimize" if spec.minimize else "maximize", **parts)
