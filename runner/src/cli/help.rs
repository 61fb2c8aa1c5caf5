//! Help: the commands in groups, each with examples. `examples.txt` holds both, in the order that is shown.

use super::arguments::Cli;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, CommandFactory};
use std::fmt::Write;

const EXAMPLES: &str = include_str!("examples.txt");
const LAST_WORDS: &str = "`seatbox COMMAND --help` has each command's flags and examples.";

/// Gives a request for help its full text, which a run that needs none does not wait for.
pub fn in_full(mut error: clap::Error) -> clap::Error {
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            grammar().try_get_matches().err().unwrap_or(error)
        }
        ErrorKind::InvalidSubcommand => {
            if let Some(example) = error.get(ContextKind::InvalidSubcommand).and_then(likely) {
                error.remove(ContextKind::SuggestedSubcommand);
                let tip = format!("you may want: {example}").into();
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
            }
            error
        }
        _ => error,
    }
}

/// The example in which a word that was taken for a command comes second, as `claude` and `merge` do.
fn likely(word: &ContextValue) -> Option<&'static str> {
    let word = word.to_string();
    let examples = EXAMPLES.lines().filter(|line| line.starts_with("seatbox"));
    let is_first = std::env::args_os().nth(1).is_some_and(|first| first == *word);
    examples.filter(|_| is_first).find(|line| line.split(' ').nth(2) == Some(&word))
}

pub fn grammar() -> Command {
    let mut top = Cli::command();
    top.build();
    let style = *top.get_styles().get_header();
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{}\n{style}Options:{style:#}\n{{options}}\n\n{LAST_WORDS}",
        groups(&top)
    );
    top.help_template(template).mut_subcommands(|command| with_examples(command, "seatbox"))
}

/// Each group's commands. Those of the first have their example beneath them.
fn groups(top: &Command) -> String {
    let (styles, mut text) = (top.get_styles(), String::new());
    let (header, literal) = (styles.get_header(), styles.get_literal());
    for (number, group) in EXAMPLES.split("# ").skip(1).enumerate() {
        let (title, examples) = group.split_once('\n').unwrap_or_default();
        let _ = writeln!(text, "\n{header}{title}:{header:#}");
        let mut last = "";
        for example in examples.lines() {
            let command = example.split(' ').nth(1).and_then(|name| top.find_subcommand(name));
            let Some(command) = command.filter(|it| it.get_name() != last) else { continue };
            last = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = writeln!(text, "  {literal}{last:12}{literal:#} {about}");
            text.extend((number == 0).then(|| format!("{:15}$ {example}\n", "")));
        }
    }
    text
}

fn with_examples(command: Command, parent: &str) -> Command {
    const MOST: usize = 3;
    let name = format!("{parent} {}", command.get_name());
    let is_its_own = |line: &&str| format!("{line} ").starts_with(&format!("{name} "));
    let examples = Vec::from_iter(EXAMPLES.lines().filter(is_its_own).take(MOST));
    if examples.is_empty() {
        return command;
    }
    let style = *command.get_styles().get_header();
    let text = format!("{style}Examples:{style:#}\n  {}", examples.join("\n  "));
    command.after_help(text).mut_subcommands(|inner| with_examples(inner, &name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    fn has_examples(command: &Command) {
        for inner in command.get_subcommands().filter(|it| it.get_name() != "help") {
            assert!(inner.get_after_help().is_some(), "{} has no example", inner.get_name());
            has_examples(inner);
        }
    }

    #[test]
    fn every_command_has_an_example_and_every_example_is_understood() {
        has_examples(&grammar());
        let is_here = |line: &&str| cfg!(target_os = "linux") || !line.contains("apparmor");
        for line in EXAMPLES.lines().filter(|it| it.starts_with("seatbox")).filter(is_here) {
            assert!(Cli::try_parse_from(shlex::split(line).unwrap()).is_ok(), "{line}");
        }
    }
}
