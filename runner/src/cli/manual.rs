//! Completions and the manual page, made from the grammar.

use super::arguments::Cli;
use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use std::io::{Write, stdout};

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "seatbox", &mut text);
    Ok(stdout().write_all(&text)?)
}

pub fn page() -> Result<()> {
    let (top, mut text) = (super::help::grammar(), Vec::new());
    let man = Man::new(top.clone());
    for section in [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ] {
        section(&man, &mut text)?;
    }
    describe_each(&top, &mut text)?;
    Ok(stdout().write_all(&text)?)
}

/// One section for each command, since there is no page for it to refer to.
fn describe_each(parent: &Command, text: &mut Vec<u8>) -> Result<()> {
    for command in parent.get_subcommands().filter(|it| it.get_name() != "help") {
        if command.has_subcommands() {
            describe_each(command, text)?;
            continue;
        }
        let (man, mut body) = (Man::new(command.clone()), Vec::new());
        for section in [
            Man::render_synopsis_section,
            Man::render_description_section,
            Man::render_options_section,
            Man::render_extra_section,
        ] {
            section(&man, &mut body)?;
        }
        writeln!(text, ".SH {}", command.get_bin_name().unwrap_or_default().to_uppercase())?;
        let body = String::from_utf8(body)?;
        body.lines().try_for_each(|line| {
            writeln!(text, "{}", if line.starts_with(".SH") { ".PP" } else { line })
        })?;
    }
    Ok(())
}
