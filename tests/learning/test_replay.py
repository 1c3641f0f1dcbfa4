from collections import Counter

import torch
from hypothesis import given
from hypothesis import strategies as st

from stream_cssl.learning.replay import choose_memory


@given(st.lists(st.integers(10, 500), min_size=1, max_size=25), st.integers(0, 120))
def test_the_memory_is_bounded_fair_and_spans_tasks(task_sizes, capacity):
    memory = []
    for task, size in enumerate(task_sizes):
        kept, added = choose_memory(torch.tensor([t for t, _ in memory]), size, 0.1, capacity, seed=task)
        memory = [memory[index] for index in kept] + [(task, index) for index in added.tolist()]

    held = Counter(task for task, _ in memory)
    assert len(set(memory)) == len(memory) == min(capacity, sum(size // 10 for size in task_sizes))
    assert len(held) == min(capacity, len(task_sizes))
    for task, size in enumerate(task_sizes):
        assert held[task] <= size // 10
        assert held[task] >= min(size // 10, max(held.values(), default=0) - 1)
