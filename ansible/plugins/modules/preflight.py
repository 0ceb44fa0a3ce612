"""Fails a node that is not fit for GPU jobs."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import gpuenv

DOCUMENTATION = r"""
module: preflight
short_description: Check a GPU node and name what is wrong
description:
  - Runs C(gpuenv doctor), which only reads and needs no root.
  - The task fails with the id, summary and fix of each failed finding.
options:
  target:
    description:
      - A program, library, Python environment or package whose binaries must load, as for C(gpuenv doctor --for).
    type: str
author: The gpuenv project
extends_documentation_fragment:
  - gpuenv.cluster.common
  - gpuenv.cluster.common.checks
attributes:
  check_mode:
    description: Only reads, so it runs in check mode too.
    support: full
"""

EXAMPLES = r"""
- name: Demand eight GPUs, RDMA and a recent NCCL
  gpuenv.cluster.preflight:
    require: [gpus=8, rdma, nccl>=2.19]

- name: Demand that the packages of a virtual environment load
  gpuenv.cluster.preflight:
    target: /opt/venv
"""

RETURN = r"""
report:
  description: What C(gpuenv doctor --json) printed, which C(gpuenv fleet) reads.
  returned: when gpuenv gave a verdict, good or bad
  type: dict
"""


def main() -> None:
    options = {**gpuenv.COMMON_OPTIONS, **gpuenv.CHECK_OPTIONS, "target": {"type": "str"}}
    module = AnsibleModule(options, supports_check_mode=True)
    gpuenv.check(module, "doctor", gpuenv.flags({"for": module.params["target"]}))


if __name__ == "__main__":
    main()
