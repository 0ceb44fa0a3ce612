"""Proves a node's stack by moving real data."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import gpuenv

DOCUMENTATION = r"""
module: verify
short_description: Move real data over a node's GPUs and RDMA ports
description:
  - Runs C(gpuenv verify). The task fails with the id, summary and fix of each failed probe.
  - A probe that cannot run is skipped, and fails only if O(require) asks for what it tests.
author: The gpuenv project
extends_documentation_fragment:
  - gpuenv.cluster.common
  - gpuenv.cluster.common.checks
options:
  probes:
    description: Which of V(gpu), V(bandwidth), V(compile), V(rdma), V(gpudirect), V(mpi), V(nccl), V(nvshmem)
      and V(python) to run. By default all, except V(python) if O(name) is given.
    type: list
    elements: str
    default: []
  name:
    description: The gpuenv environment to test. By default, what the task's own variables lead to.
    type: str
attributes:
  check_mode:
    description: Skipped in check mode, as it loads the GPUs and keeps compiled probes in the store.
    support: none
"""

EXAMPLES = r"""
- name: Prove NCCL on all eight GPUs
  gpuenv.cluster.verify:
    name: training
    probes: [gpu, nccl]
    require: [gpus=8]
"""

RETURN = r"""
report:
  description: What C(gpuenv verify --json) printed, which C(gpuenv fleet) reads.
  returned: when gpuenv gave a verdict, good or bad
  type: dict
"""

OPTIONS = {"probes": {"type": "list", "elements": "str", "default": []}, "name": {"type": "str"}}


def main() -> None:
    module = AnsibleModule({**gpuenv.COMMON_OPTIONS, **gpuenv.CHECK_OPTIONS, **OPTIONS})
    gpuenv.check(module, "verify", [*gpuenv.flags({"env": module.params["name"]}), "--", *module.params["probes"]])


if __name__ == "__main__":
    main()
