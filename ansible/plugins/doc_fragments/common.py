"""Documentation of the options that several modules take."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  executable:
    description: The gpuenv program on the node, by path or by name.
    type: path
    default: gpuenv
  store:
    description: The directory of gpuenv's store. By default C(GPUENV_HOME), or else C(~/.local/share/gpuenv).
    type: path
"""

    CHECKS = r"""
options:
  require:
    description:
      - What the node must have, such as V(gpu), V(gpus=8), V(rdma), V(rdma-ports=8), V(gpudirect) or V(nccl>=2.19).
    type: list
    elements: str
    default: []
  ignore:
    description: Ids of findings that cannot warn or fail.
    type: list
    elements: str
    default: []
  strict:
    description: Fail on a warning too, or if nothing could be checked.
    type: bool
    default: false
"""
