//! A prompt, as an argument or on stdin.

use anyhow::{Context, Result, ensure};
use std::io::Read;

const MAX_PROMPT: u64 = 16 << 20;

/// `text`, or all of stdin if it is `-`.
pub fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let text = std::io::read_to_string(std::io::stdin().take(MAX_PROMPT + 1))
        .context("cannot read stdin (it must be UTF-8 text)")?;
    ensure!(
        text.len() as u64 <= MAX_PROMPT,
        "stdin is over {} MiB. Put the material in a file that the seat can read",
        MAX_PROMPT >> 20
    );
    Ok(text.trim_start_matches('\u{feff}').into())
}
