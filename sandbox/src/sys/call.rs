//! What the calls of every system share.

use std::ffi::c_long;
use std::io;

pub fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Leaves without running the handlers or flushing the buffers that a fork copied.
pub fn exit(status: u8) -> ! {
    signal_hook::low_level::exit(status.into())
}
