//! `agentlab --help`, with the commands in groups. Clap lists them under only one heading.

use clap::builder::StyledStr;
use clap::error::ErrorKind;
use clap::{Command, CommandFactory};

use super::{Cli, MAX_HELP_WIDTH};

struct Group {
    heading: &'static str,
    commands: &'static [&'static str],
}

const GROUPS: [Group; 9] = [
    Group {
        heading: "Set up",
        commands: &[
            "demo", "init", "trust", "project", "secret", "login", "catalog",
        ],
    },
    Group {
        heading: "Run the daemon",
        commands: &["up", "pause", "resume", "drain", "down"],
    },
    Group {
        heading: "Give agents work",
        commands: &[
            "task", "say", "answer", "retry", "cancel", "accept", "decline",
        ],
    },
    Group {
        heading: "Follow the work",
        commands: &[
            "status", "show", "logs", "brief", "fetch", "usage", "report",
        ],
    },
    Group {
        heading: "Review and approve",
        commands: &[
            "review", "open", "revise", "preview", "approve", "endorse", "promote", "undo",
        ],
    },
    Group {
        heading: "Work by hand",
        commands: &["attach", "chat", "exec", "mcp"],
    },
    Group {
        heading: "Use the console",
        commands: &["console", "access"],
    },
    Group {
        heading: "Check and maintain",
        commands: &[
            "doctor", "check", "verify", "audit", "scan", "sweep", "backup", "restore",
        ],
    },
    Group {
        heading: "Set up your shell",
        commands: &["completions", "man"],
    },
];

/// Prints what clap has to say in place of running a command, and exits.
///
/// Laying out the groups takes time, so the arguments are parsed with them only once it is known
/// that help is wanted.
pub fn exit(error: clap::Error) -> ! {
    let shows_help = matches!(
        error.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    );
    if shows_help && let Err(grouped) = with_groups(Cli::command()).try_get_matches() {
        grouped.exit();
    }
    error.exit()
}

/// Replaces clap's one list of commands in the help with a list for each group.
fn with_groups(program: Command) -> Command {
    let lists: Vec<String> = GROUPS.iter().map(|group| group.render(&program)).collect();
    program
        .mut_subcommands(|command| command.hide(true))
        .override_usage("agentlab [OPTIONS] <COMMAND>")
        .before_help(StyledStr::from(lists.join("\n").trim_end().to_owned()))
        .after_help("`agentlab help COMMAND` explains one command.")
        .help_template(
            "{about-with-newline}\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}",
        )
}

impl Group {
    /// The heading and the commands, styled and wrapped as clap does its own list.
    fn render(&self, program: &Command) -> String {
        Command::new("agentlab")
            .subcommands(self.commands_of(program))
            .subcommand_help_heading(self.heading)
            .disable_help_flag(true)
            .disable_help_subcommand(true)
            .max_term_width(MAX_HELP_WIDTH)
            .help_template("{all-args}")
            .render_help()
            .ansi()
            .to_string()
    }

    fn commands_of(&self, program: &Command) -> Vec<Command> {
        let mut commands = Vec::new();
        for (position, name) in self.commands.iter().enumerate() {
            if let Some(command) = program.find_subcommand(name) {
                commands.push(command.clone().display_order(position));
            }
        }
        commands
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFERENCE_WIDTH: usize = 106;

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let program = Cli::command();
        let mut commands: Vec<&str> = program.get_subcommands().map(Command::get_name).collect();
        let mut grouped: Vec<&str> = GROUPS.map(|group| group.commands).concat();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands);
    }

    #[test]
    fn the_command_reference_is_the_help() {
        let mut page = String::from(
            "# Commands\n\nEvery command takes `-C REPO`, and `--root COMMIT` in place of this \
             machine's pin. This page is generated\nfrom `--help`.\n\n| To | Use |\n|---|---|\n",
        );
        for group in &GROUPS {
            let link = |name: &&str| format!("[{name}](#{name})");
            let links: Vec<String> = group.commands.iter().map(link).collect();
            page += &format!("| {} | {} |\n", group.heading, links.join(", "));
        }
        let program = Cli::command();
        for group in &GROUPS {
            for command in group.commands_of(&program) {
                page += &reference_section(command);
            }
        }

        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        let committed = std::fs::read_to_string(path).unwrap();
        assert!(committed == page, "run the tests with UPDATE_DOCS=1");
    }

    fn options_of(command: Command, name: &str) -> String {
        command
            .bin_name(format!("agentlab {name}"))
            .disable_help_flag(true)
            .term_width(REFERENCE_WIDTH)
            .help_template("{usage}\n\n{all-args}")
            .render_help()
            .to_string()
    }

    fn reference_section(command: Command) -> String {
        let name = command.get_name().to_owned();
        let about = command.get_long_about().or(command.get_about()).unwrap();
        let paragraphs: Vec<String> = about
            .to_string()
            .split("\n\n")
            .map(|paragraph| format!("{}.", paragraph.trim_end_matches('.')))
            .collect();
        let mut help = options_of(command.clone(), &name);
        for action in command.get_subcommands() {
            if action
                .get_arguments()
                .any(|argument| !argument.is_positional())
            {
                help += "\n";
                help += &options_of(action.clone(), &format!("{name} {}", action.get_name()));
            }
        }
        format!(
            "\n## {name}\n\n{}\n\n```text\n{}\n```\n",
            paragraphs.join("\n"),
            help.trim_end()
        )
    }
}
