//! Writes every command's help as one Markdown page, `docs/reference.md`.

use clap::Command;

const HEADING: &str = "# Command reference\n\nWritten by `gpuenv generate reference docs`. [scripting.md](scripting.md) has the exit codes and the JSON.\n";

pub fn markdown(program: Command) -> String {
    let mut program = program.term_width(100).disable_help_subcommand(true);
    program.build();
    format!("{HEADING}{}", sections(&mut program))
}

fn sections(parent: &mut Command) -> String {
    let section = |command: &mut Command| {
        let help = command.render_help().to_string();
        let lines: String = help.lines().map(|line| format!("{}\n", line.trim_end())).collect();
        format!(
            "\n## {}\n\n```text\n{lines}```\n{}",
            command.get_bin_name().unwrap_or_default().to_owned(),
            sections(command)
        )
    };
    parent.get_subcommands_mut().filter(|command| !command.is_hide_set()).map(section).collect()
}
