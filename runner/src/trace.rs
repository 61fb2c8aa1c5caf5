//! The trace that `SEATBOX_LOG` switches on.
//!
//! A fork inherits the subscriber and the span that it was made in, so each line names its turn and
//! its process. Events hold names, paths and hosts. None holds a variable's value, an argument, a URL
//! or a body, since any of those can hold a secret.

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;

pub fn start() -> Result<()> {
    let Some(level) = std::env::var_os("SEATBOX_LOG").filter(|level| !level.is_empty()) else {
        return Ok(());
    };
    let level: LevelFilter = (level.to_string_lossy().trim().parse().ok())
        .with_context(|| format!("SEATBOX_LOG is {level:?}. Set it to info, debug or off"))?;
    let output = sandbox::process::trace_output()?;
    let lines = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // A trace that cannot be written must not change what the command does.
    lines.log_internal_errors(false).with_writer(move || output).init();
    Ok(())
}
