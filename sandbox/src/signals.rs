//! Signals as a stream to poll.

use crate::sys;
use rustix::process::Signal;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// Readable when a signal has arrived. In a fork the caught signals do nothing.
pub struct Signals {
    reader: UnixStream,
    /// Without a writer the reader would always be readable.
    _writer: Arc<UnixStream>,
}

impl Signals {
    /// A signal that was ignored, as under `nohup`, stays ignored.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true).and(writer.set_nonblocking(true))?;
        let writer = Arc::new(writer);
        for &signal in signals.iter().filter(|it| **it == Signal::CHILD || !sys::is_ignored(**it)) {
            sys::write_on_signal(signal, writer.clone())?;
        }
        Ok(Self { reader, _writer: writer })
    }

    /// The signals that have arrived since the last call, in their order.
    pub fn take(&self) -> Vec<Signal> {
        let mut numbers = [0; 64];
        let count = (&self.reader).read(&mut numbers).unwrap_or(0);
        numbers[..count].iter().filter_map(|it| Signal::from_named_raw((*it).into())).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
