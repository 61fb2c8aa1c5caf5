//! Signals as a stream to poll.

use crate::sys;
use rustix::process::Signal;
use signal_hook::{flag, low_level};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Readable when a signal has arrived. In a fork the caught signals do nothing.
pub struct Signals {
    reader: UnixStream,
    arrived: Vec<(Signal, Arc<AtomicBool>)>,
}

impl Signals {
    /// A signal that was ignored, as under `nohup`, stays ignored.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let mut arrived = Vec::new();
        for &signal in signals.iter().filter(|it| **it == Signal::CHILD || !sys::is_ignored(**it)) {
            let raised = Arc::<AtomicBool>::default();
            sys::undo_in_forks(flag::register(signal.as_raw(), raised.clone())?);
            sys::undo_in_forks(low_level::pipe::register(signal.as_raw(), writer.try_clone()?)?);
            arrived.push((signal, raised));
        }
        // Without a writer the reader would always be readable.
        std::mem::forget(arrived.is_empty().then_some(writer));
        Ok(Self { reader, arrived })
    }

    /// The signals that have arrived since the last call.
    pub fn take(&self) -> Vec<Signal> {
        while (&self.reader).read(&mut [0; 64]).is_ok_and(|count| count == 64) {}
        let raised = self.arrived.iter().filter(|(_, raised)| raised.swap(false, Ordering::SeqCst));
        raised.map(|(signal, _)| *signal).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
