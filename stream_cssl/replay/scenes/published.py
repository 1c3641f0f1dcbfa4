"""Tables I to III of "A Plasticity-Aware Method for Continual Self-Supervised Learning in Remote Sensing"."""

from typing import Any

SWEEP = {"0.5": 89.41, "0.6": 89.41, "0.7": 89.71, "0.8": 89.14, "0.9": 89.05}


def _row(accuracy: list[float], forgetting: list[float], intransigence: list[float]) -> dict[str, Any]:
    return {
        "average_accuracy": [92.01, *accuracy],
        "forgetting": [None, *forgetting],
        "intransigence": [None, *intransigence],
    }


METHODS = {
    "finetune": {
        "task_incremental": _row([90.97, 91.88, 92.29, 91.88], [5.4, 3.94, 2.85, 3.39], [1.02, 1.06, 1.97, 2.43]),
        "class_incremental": _row([86.04, 84.12, 83.08, 81.03], [5.4, 3.2, 1.68, 2.07], [7.17, 7.44, 11.49, 13.51]),
    },
    "cassle": {
        "task_incremental": _row([92.05, 92.28, 92.07, 92.42], [0.65, 0.29, 0.37, 0.7], [3.6, 3.65, 5.61, 4.07]),
        "class_incremental": _row([88.25, 85.95, 83.86, 82.25], [0.65, 0.28, 0.87, 0.71], [7.51, 7.46, 11.92, 13.75]),
    },
    "decoupled": {
        "task_incremental": _row([92.3, 93.4, 92.63, 92.98], [1.56, 0.48, 1.43, 1.08], [2.17, 1.32, 3.39, 3.23]),
        "class_incremental": _row([88.6, 86.59, 84.28, 83.49], [1.59, 0.81, 1.37, 0.41], [5.87, 6.12, 10.45, 11.74]),
    },
}
