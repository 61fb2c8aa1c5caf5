//! The trace that `SEATBOX_LOG` switches on.
//!
//! A fork inherits the subscriber and the span that it was made in, so each line names its turn and
//! its process. Events hold names, paths and hosts. None holds a variable's value, an argument, a URL
//! or a body, since any of those can hold a secret.

use anyhow::{Result, bail};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use tracing::Level;

pub fn start() -> Result<()> {
    let asked = std::env::var_os("SEATBOX_LOG").unwrap_or_default();
    let level = match asked.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "0" | "off" | "false" | "error" | "warn" => return Ok(()),
        "1" | "on" | "true" | "info" => Level::INFO,
        "debug" | "trace" => Level::DEBUG,
        _ => bail!("SEATBOX_LOG is {asked:?}. Set it to info, debug or off"),
    };
    let output = sandbox::process::trace_output()?;
    let lines = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // A trace that cannot be written must not change what the command does.
    lines.log_internal_errors(false).with_writer(move || Lines(output)).init();
    Ok(())
}

/// Ends each line with a carriage return too on a terminal, which is raw while a seat has it.
struct Lines(&'static File);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = if self.0.is_terminal() && bytes.ends_with(b"\n") { &b"\r"[..] } else { b"" };
        self.0.write_all(&[bytes, end].concat()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
