//! Takes the request out of the arguments that Mooting gives each CLI. Pure.
//!
//! Mooting's own flags are dropped, since the adapter builds its own. One that is not listed here
//! could mean anything, so it refuses the turn.

use anyhow::{Context, Result, bail, ensure};

#[derive(Debug, Default, PartialEq)]
pub struct Asked {
    pub effort: Option<String>,
    pub resume: bool,
    /// The seat, where an argument names it.
    pub seat: Option<String>,
}

#[derive(Clone, Copy)]
enum Flag {
    Switch,
    Valued,
    /// Takes every word up to the next flag.
    List,
    Effort,
    Resume,
    /// JSON that holds the board server's command.
    Server,
    /// `mooting-SEAT`.
    ServerName,
}

fn flags(kind: &str) -> &'static [(&'static str, Flag)] {
    use Flag::*;
    match kind {
        "claude" => &[
            ("--mcp-config", Server),
            ("--strict-mcp-config", Switch),
            ("--permission-mode", Valued),
            ("--allowedTools", List),
            ("--output-format", Valued),
            ("--effort", Effort),
            ("--session-id", Valued),
            ("--resume", Resume),
        ],
        "codex" => {
            &[("--approve-for-me", Switch), ("--skip-git-repo-check", Switch), ("-c", Effort)]
        }
        "copilot" => &[
            ("--additional-mcp-config", Server),
            ("--disable-builtin-mcps", Switch),
            ("--allow-all-tools", Switch),
            ("--deny-tool", Valued),
            ("--no-ask-user", Switch),
            ("--no-color", Switch),
            ("--effort", Effort),
            ("-n", Valued),
            ("--resume", Resume),
        ],
        "gemini" => &[
            ("--session-id", Valued),
            ("--approval-mode", Valued),
            ("--allowed-mcp-server-names", ServerName),
            ("-o", Valued),
        ],
        _ => &[
            ("--mode", Valued),
            ("--add-dir", Valued),
            ("--output-format", Valued),
            ("--effort", Effort),
        ],
    }
}

/// The prompt, or `None` if that is on stdin, and the words after it.
pub fn split_prompt<'a>(
    kind: &str,
    words: &'a [String],
) -> Result<(Option<&'a str>, &'a [String])> {
    match words {
        [first, second, rest @ ..] if kind == "codex" && first == "exec" && second == "-" => {
            Ok((None, rest))
        }
        [first, prompt, rest @ ..] if kind != "codex" && first == "-p" => Ok((Some(prompt), rest)),
        _ => bail!("it has no prompt where Mooting puts one"),
    }
}

pub fn parse(kind: &str, words: &[String]) -> Result<Asked> {
    let mut asked = Asked::default();
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        let (name, joined) =
            word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let (_, flag) = flags(kind)
            .iter()
            .find(|(known, _)| *known == name)
            .with_context(|| format!("{name:?} is not one of Mooting's flags"))?;
        let mut value =
            || joined.or_else(|| words.next()).with_context(|| format!("{name} has no value"));
        match flag {
            Flag::Switch => {}
            Flag::Valued => _ = value()?,
            Flag::List => while words.next_if(|next| !next.starts_with('-')).is_some() {},
            Flag::Resume => asked.resume = !value()?.is_empty(),
            Flag::Effort => {
                let effort = value()?;
                let setting = effort.strip_prefix("model_reasoning_effort=");
                ensure!(setting.is_some() == (name == "-c"), "{effort:?} is not an effort");
                asked.effort = Some(setting.unwrap_or(effort).trim_matches('"').into());
            }
            Flag::Server => {
                let config: serde_json::Value = serde_json::from_str(value()?)?;
                let seat = config["mcpServers"]["mooting"]["env"]["MOOTING_AGENT"].as_str();
                asked.seat = Some(seat.context("its server names no seat")?.into());
            }
            Flag::ServerName => {
                asked.seat = Some(
                    value()?
                        .strip_prefix("mooting-")
                        .context("its server is not Mooting's")?
                        .into(),
                )
            }
        }
    }
    Ok(asked)
}

/// What a prompt is for. Only its start counts, because later text comes from other seats.
#[derive(Debug, PartialEq)]
pub enum Occasion {
    Meeting,
    Task(i64),
    Doctor,
}

/// What `prompt` asks of `seat`, if it is addressed to that seat.
pub fn occasion(prompt: &str, seat: &str) -> Option<Occasion> {
    let doctor = ["Call the `mooting_say` tool with topic=", "There is a proposal on topic "];
    if doctor.iter().any(|start| prompt.starts_with(&format!("{start}\"doctor-{seat}\" "))) {
        return Some(Occasion::Doctor);
    }
    let (greeting, heading) =
        prompt.strip_prefix(&format!("You are **{seat}**, "))?.split_once("\n\n")?;
    match heading.strip_prefix("## Task #") {
        _ if greeting.contains('\n') => None,
        Some(task) => task.split_once(':')?.0.parse().ok().map(Occasion::Task),
        None => heading.starts_with("## Topic: ").then_some(Occasion::Meeting),
    }
}

pub fn is_about(prompt: &str, title: &str, slug: &str) -> bool {
    prompt.split_once("\n\n").is_some_and(|(_, heading)| {
        heading.starts_with(&format!("## Topic: {title}  (`{slug}`, round "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_request_is_taken_out_and_an_unknown_flag_is_refused() {
        let parsed = |kind, line| parse(kind, &shlex::split(line).unwrap());
        let asked = parsed(
            "claude",
            "--allowedTools mcp__mooting 'Bash(git add:*)' --effort low --resume abc",
        )
        .unwrap();
        assert_eq!(asked, Asked { effort: Some("low".into()), resume: true, seat: None });
        assert!(parsed("copilot", "--resume=abc").unwrap().resume);
        assert_eq!(
            parsed("codex", r#"-c 'model_reasoning_effort="high"'"#).unwrap().effort.unwrap(),
            "high"
        );
        assert!(
            parsed("codex", "-c sandbox_mode=x").is_err()
                && parsed("gemini", "--yolo").is_err()
                && parsed("agy", "--mode").is_err()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default()
        })]

        #[test]
        fn no_text_after_the_heading_changes_the_seat_or_makes_a_meeting_a_task(
            text in r"(\n|\n\n|## Task #1: |You are \*\*b\*\*, |doctor-a|x){0,8}",
        ) {
            let prompt = format!("You are **a**, holding a seat.\n\n## Topic: {text}");
            prop_assert_eq!(occasion(&prompt, "a"), Some(Occasion::Meeting));
            prop_assert_eq!(occasion(&prompt, "b"), None);
        }

        #[test]
        fn no_value_of_a_dropped_flag_changes_the_request(
            kind in prop::sample::select(&crate::mooting::KINDS[..]),
            picks in prop::collection::vec((any::<prop::sample::Index>(), "--resume|--effort=high|-c|=|.{0,4}", any::<bool>()), 0..6),
        ) {
            let words = picks.into_iter().flat_map(|(at, value, joined)| match at.get(flags(kind)) {
                (name, Flag::Switch) => vec![name.to_string()],
                (name, Flag::Valued) if joined => vec![format!("{name}={value}")],
                (name, Flag::Valued) => vec![name.to_string(), value],
                _ => vec![],
            });
            prop_assert_eq!(parse(kind, &Vec::from_iter(words)).unwrap(), Asked::default());
        }

        #[test]
        fn any_words_parse_or_are_refused_without_a_panic(
            kind in prop::sample::select(&crate::mooting::KINDS[..]),
            words in prop::collection::vec("--resume|--effort|-c|--mcp-config|--allowedTools|-p|=|\\{\\}|.{0,4}", 0..6),
        ) {
            let known = |word: &String| flags(kind).iter().any(|(name, _)| word.starts_with(name));
            prop_assert!(parse(kind, &words).is_err() || words.first().is_none_or(known));
        }
    }
}
