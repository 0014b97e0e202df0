import pytest
import torch

from square import square  # isort: skip


def test_a_tensor_on_the_cpu_is_refused():
    with pytest.raises(RuntimeError, match=r"a tensor of shape \[2, 3\] is on cpu"):
        square(torch.ones(2, 3))


@pytest.mark.gpu
def test_it_agrees_with_torch():
    x = torch.randn(1000, 33, device="cuda").T
    assert torch.equal(square(x), x * x)
