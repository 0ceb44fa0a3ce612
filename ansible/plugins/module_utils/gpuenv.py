"""Calls `gpuenv --json` and turns its answer into a module's result.

Nodes may have only Python 3.6, so annotations that it cannot evaluate are quoted.
"""

import json
from typing import Any

from ansible.module_utils.basic import AnsibleModule

COMMON_OPTIONS = {"executable": {"type": "path", "default": "gpuenv"}, "store": {"type": "path"}}
CHECK_OPTIONS = {
    "require": {"type": "list", "elements": "str", "default": []},
    "ignore": {"type": "list", "elements": "str", "default": []},
    "strict": {"type": "bool", "default": False},
}
FORMAT = 1


def flags(values: "dict[str, Any]") -> "list[str]":
    """Spells values as flags: true as a bare flag, a list as a repeated one, and false or none as nothing."""
    words = []
    for name, value in values.items():
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(f"--{name}")
            elif item:
                words.append(f"--{name}={item}")
    return words


def version(module: AnsibleModule, component: str, wanted: object) -> str:
    """YAML reads a bare 2.20 as 2.2, which is another release."""
    if isinstance(wanted, bool) or not isinstance(wanted, (str, int)) or wanted == "":
        module.fail_json(msg=f'the version of {component} must be text in quotes, such as "2.20"; got {wanted!r}')
    return str(wanted)


def call(module: AnsibleModule, command: str, arguments: "list[str]") -> "tuple[dict[str, Any], bool]":
    """Returns gpuenv's answer and whether it passed. Fails the task where gpuenv gives no verdict."""
    program, store = module.params["executable"], module.params["store"]
    if "/" not in program:
        program = module.get_bin_path(program, required=True, opt_dirs=["/usr/local/bin"])
    code, out, err = module.run_command(
        [program, command, "--json", *arguments],
        environ_update={"GPUENV_HOME": store} if store else {},
        expand_user_and_vars=False,
    )
    try:
        answer = json.loads(out)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or answer.get("format") != FORMAT:
        last_words = (err or out).strip()[-500:]
        module.fail_json(msg=f"{program} gave no answer of format {FORMAT} (exit {code}): {last_words}", rc=code)
    if "error" in answer:
        error = answer["error"]
        module.fail_json(msg="; ".join(filter(None, [error["message"], error.get("hint")])), error=error, rc=code)
    return answer, code == 0


def describe(finding: "dict[str, Any]") -> str:
    fixes = "".join(f" [fix: {fix}]" for fix in finding.get("fix", []))
    return f"{finding['id']}: {finding['summary']}{fixes}"


def conclude(module: AnsibleModule, answer: "dict[str, Any]", passed: bool, **result: object) -> None:
    """Ends the task. Warnings become Ansible's, and a failure names each finding's id and fix."""
    findings = answer.get("findings", [])
    failures, warnings = ([describe(one) for one in findings if one["status"] == status] for status in ("fail", "warn"))
    if not passed:
        module.fail_json(msg="\n".join(failures or warnings) or "gpuenv failed and named no finding", **result)
    for warning in warnings:
        module.warn(warning)
    module.exit_json(**result)


def check(module: AnsibleModule, command: str, arguments: "list[str]") -> None:
    """Runs doctor or verify, which change nothing."""
    report, passed = call(module, command, flags({name: module.params[name] for name in CHECK_OPTIONS}) + arguments)
    if report["status"] == "skip":
        reasons = "gpuenv checked nothing: " + "; ".join(map(describe, report["findings"]))
        if not passed:
            module.fail_json(msg=reasons, changed=False, report=report)
        module.warn(reasons)
    conclude(module, report, passed, changed=False, report=report)


def change(module: AnsibleModule, command: str, arguments: "list[str]") -> "tuple[dict[str, Any], bool]":
    """Runs a command that changes the node; in check mode, only asks it what it would do."""
    return call(module, command, ["--dry-run" if module.check_mode else "--yes", *arguments])
