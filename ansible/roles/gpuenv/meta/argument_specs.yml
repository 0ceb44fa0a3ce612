---
argument_specs:
  main:
    short_description: Copy the gpuenv binary to the nodes
    description: Sets the fact gpuenv_executable to the copy's path.
    options:
      gpuenv_binary: &binary
        description: The path of gpuenv on the controller, built for the node's processor.
        type: path
        required: true
      gpuenv_path:
        description: Where it goes on the node. The default needs root.
        type: str
        default: /usr/local/bin/gpuenv
  borrow:
    short_description: Copy the gpuenv binary to a temporary directory
    description:
      - Sets the fact gpuenv_executable to the copy's path. The entry point give_back removes the directory.
      - Neither counts as a change, and both run in check mode too.
    options:
      gpuenv_binary: *binary
      gpuenv_tmp:
        description: Where to make the directory, for nodes whose /tmp is mounted noexec.
        type: str
