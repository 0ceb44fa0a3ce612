"""Makes a gpuenv environment hold a stack."""

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import gpuenv

DOCUMENTATION = r"""
module: install
short_description: Install CUDA, NCCL, NVSHMEM and MPI as a gpuenv environment
description:
  - Runs C(gpuenv install), which needs no root. The request describes the whole environment, so a component
    that it leaves out is dropped. Earlier choices of versions are kept unless O(upgrade=true).
  - Give exactly one of O(versions), O(manifest) and O(lock). With O(system=true), O(features) alone will do.
author: The gpuenv project
extends_documentation_fragment:
  - gpuenv.cluster.common
  - gpuenv.cluster.common.checks
options:
  name:
    description: The environment. By default the manifest's, and with no manifest C(default).
    type: str
  versions:
    description:
      - By component, a prefix (V(2.9)), a range (V(>=2.19,<2.22)) or V(latest).
      - Quote them. YAML reads a bare 2.20 as the number 2.2, so numbers with a point are refused.
    type: dict
  manifest:
    description: The path of a C(gpuenv.toml) on the node.
    type: path
  lock:
    description: The text of a C(gpuenv.lock). Exactly its releases and files are installed.
    type: str
  sources:
    description: Where packages may come from, in order, as for C(--from).
    type: list
    elements: str
    default: []
  features:
    description: Recipe options to turn on, as for C(--with).
    type: list
    elements: str
    default: []
  mirror:
    description: A URL, or a directory on the node, that holds the files from C(gpuenv bundle).
    type: str
  offline:
    description: Use no network.
    type: bool
    default: false
  upgrade:
    description: Choose the best releases again, instead of keeping earlier choices that still fit.
    type: bool
    default: false
  verify:
    description: Run the probes in the new stack first. If they fail, the task fails, and an environment that
      exists is left as it was.
    type: bool
    default: true
  probes:
    description: The probes to run, as for M(gpuenv.cluster.verify). By default those that test software.
    type: list
    elements: str
    default: []
  force:
    description: Replace the environment even where the probes fail. The task still fails.
    type: bool
    default: false
  system:
    description:
      - Install CUDA, NCCL and rdma-core into the system, as C(--system) does. It needs root, and never reboots.
      - O(versions) then also takes C(driver) and C(ofed), and O(features) parts such as V(memlock) and V(ibgda).
    type: bool
    default: false
  checksums:
    description: By file name, the sha256 of downloads that gpuenv has none for, such as MLNX_OFED's archive.
    type: dict
    default: {}
  trust_unverified:
    description: Accept a download that has no known checksum, without verifying it.
    type: bool
    default: false
attributes:
  check_mode:
    description: Plans, and predicts the change without fetching or writing.
    support: full
  diff_mode:
    description: Shows the environment's versions before and after.
    support: full
"""

EXAMPLES = r"""
- name: Install a stack
  gpuenv.cluster.install:
    name: training
    versions:
      cuda: "12.9"
      nccl: ">=2.27"

- name: Install the controller's lock file from a shared directory
  gpuenv.cluster.install:
    lock: "{{ lookup('ansible.builtin.file', 'gpuenv.lock') }}"
    mirror: /shared/gpuenv-bundle
    offline: true
"""

RETURN = r"""
name:
  description: The environment.
  returned: when a stack fits
  type: str
stack:
  description: Its version of each component.
  returned: when a stack fits
  type: dict
reboot_required:
  description: The node must be rebooted for the driver, OFED or a module option to take effect.
  returned: when a stack fits
  type: bool
report:
  description: What C(gpuenv install --json) printed, with the steps and findings.
  returned: when gpuenv gave a verdict, good or bad
  type: dict
"""

OPTIONS = {
    "name": {"type": "str"},
    "versions": {"type": "dict"},
    "manifest": {"type": "path"},
    "lock": {"type": "str"},
    "sources": {"type": "list", "elements": "str", "default": []},
    "features": {"type": "list", "elements": "str", "default": []},
    "mirror": {"type": "str"},
    "offline": {"type": "bool", "default": False},
    "upgrade": {"type": "bool", "default": False},
    "verify": {"type": "bool", "default": True},
    "probes": {"type": "list", "elements": "str", "default": []},
    "force": {"type": "bool", "default": False},
    "system": {"type": "bool", "default": False},
    "checksums": {"type": "dict", "default": {}},
    "trust_unverified": {"type": "bool", "default": False},
}
REQUESTS = ["versions", "manifest", "lock"]
SYSTEM_FLAGS = {"driver": "install-driver", "ofed": "install-ofed"}


def request(module: AnsibleModule) -> "dict[str, Any]":
    if module.params["lock"] is not None:
        path = os.path.join(module.tmpdir, "gpuenv.lock")
        with open(path, "w", encoding="utf-8") as file:
            file.write(module.params["lock"])
        return {"locked": True, "lock-file": path}
    if module.params["manifest"]:
        return {"manifest": module.params["manifest"]}
    versions = module.params["versions"] or {}
    if not versions and not (module.params["system"] and module.params["features"]):
        module.fail_json(msg="give one of versions, manifest and lock, or system with features")
    asked = {part.lower().replace("_", "-"): gpuenv.version(module, part, wanted) for part, wanted in versions.items()}
    renamed = SYSTEM_FLAGS if module.params["system"] else {}
    return {renamed.get(part, part): wanted for part, wanted in asked.items()}


def main() -> None:
    module = AnsibleModule(
        {**gpuenv.COMMON_OPTIONS, **gpuenv.CHECK_OPTIONS, **OPTIONS},
        mutually_exclusive=[REQUESTS],
        supports_check_mode=True,
    )
    given = module.params
    plain = ("name", "mirror", "offline", "upgrade", "system", "probes", "force", *gpuenv.CHECK_OPTIONS)
    options = {name: given[name] for name in plain}
    options["trust-unverified"] = given["trust_unverified"]
    options["sha256"] = [f"{file}={digest}" for file, digest in given["checksums"].items()]
    options.update({"from": ",".join(given["sources"]), "with": given["features"], "no-verify": not given["verify"]})
    answer, passed = gpuenv.change(module, "install", gpuenv.flags(request(module)) + gpuenv.flags(options))
    result = {"changed": answer.get("changed", False), "report": answer}
    if "steps" in answer:
        result.update(name=answer.get("name"), stack=answer["stack"], reboot_required=answer["reboot_required"])
        result.update(diff={"before": answer.get("before", {}), "after": answer["stack"]})
    gpuenv.conclude(module, answer, passed, **result)


if __name__ == "__main__":
    main()
