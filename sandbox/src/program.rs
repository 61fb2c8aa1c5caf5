//! This program's own start, and its file.

use crate::process::Signals;
use rustix::fs::{self, Mode, OFlags};
use rustix::process::Signal;
use rustix::stdio;
use std::io::{self, Write};
use std::path::PathBuf;

/// This program's real path. A Mac reports the link that it was started by, such as a shim.
pub fn own_program() -> io::Result<PathBuf> {
    let reported = std::env::current_exe()?;
    if cfg!(target_os = "macos") { reported.canonicalize() } else { Ok(reported) }
}

/// Does for [`entry_point`](crate::entry_point) what Rust's own start would.
pub fn run_main(main: fn() -> u8) -> u8 {
    Signals::ignore(Signal::PIPE);
    // A standard stream that is closed would become the next file to be opened.
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        if rustix::io::fcntl_getfd(stream).is_err() {
            let Ok(null) = fs::open("/dev/null", OFlags::RDWR, Mode::empty()) else { return 125 };
            std::mem::forget(null);
        }
    }
    let status = main();
    let _ = io::stdout().flush();
    status
}
