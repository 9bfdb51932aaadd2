"""Steps that call an NPU's driver. They are plain C, so any core can be the one that calls."""

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.lowering.core import CoreOperator
from nnkiln.npus.ethos_u.kernel import EthosUKernel
from nnkiln.npus.neutron.kernel import NeutronKernel

KERNELS: tuple[type[Kernel[CoreOperator]], ...] = (EthosUKernel, NeutronKernel)
