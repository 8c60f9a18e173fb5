"""Values that a model's code reads are hashed by value, or refused."""

import collections
import enum
import functools
import re
import threading

import numpy as np
import pytest
import torch
from torch import nn

from fewshot_nb.core.errors import UserError
from fewshot_nb.core.fingerprint import hash_code

Mode = enum.Enum("Mode", "first second")


class Options:
    def __init__(self, value):
        self.value = value

    def get_value(self):
        return self.value


def hash_reader(value):
    exec("def read(): return VALUE", namespace := {"VALUE": value})
    return hash_code(namespace["read"])


@pytest.mark.parametrize(
    "create",
    [
        np.int64,
        np.float32,
        Options,
        lambda n: Options(n).get_value,
        lambda n: nn.CrossEntropyLoss(label_smoothing=n / 10),
        lambda n: torch.full((2,), n),
        lambda n: torch.device("cuda", n),
        lambda n: functools.partial(max, n),
        lambda n: [torch.relu, torch.tanh][n - 1],
        lambda n: [nn.functional.relu, nn.functional.gelu][n - 1],
        lambda n: [np.sin, np.cos][n - 1],
        lambda n: {"nested": [slice(n)]},
        lambda n: collections.deque([n]),
        lambda n: re.compile("a" * n),
        Mode,
    ],
)
def test_equal_values_share_a_hash_and_different_ones_do_not(create):
    assert hash_reader(create(1)) == hash_reader(create(1)) != hash_reader(create(2))


def test_value_without_state_is_refused():
    with pytest.raises(UserError, match="cannot be hashed"):
        hash_reader(threading.Lock())


def test_function_has_one_hash_in_a_cell_and_in_a_module():
    imports, definition = "import math\n", "def f(x):\n    return math.sin(x) if x else math.cos(x)\n"
    exec(imports + definition, module := {})
    exec(imports, cells := {})
    exec(definition, cells)
    assert hash_code(module["f"]) == hash_code(cells["f"])
