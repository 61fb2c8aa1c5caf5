//! Relays the person's terminal to a sandbox's private pty, so that the seat never holds it.

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, read, write};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, isatty,
};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Little enough that a terminal which is ready takes it without blocking.
const CHUNK: usize = 4096;

pub struct Relay {
    master: OwnedFd,
    /// Where the seat's output goes.
    screen: BorrowedFd<'static>,
    /// With stdin and stdout both on the terminal, every key goes to the seat. In a pipeline the
    /// terminal is shared, so it keeps its own modes and only whole lines are passed on.
    exclusive: bool,
    /// The modes to restore, while the terminal is raw.
    saved: Option<Termios>,
    reading: bool,
    open: bool,
    typed: Vec<u8>,
    printed: Vec<u8>,
}

impl Relay {
    pub fn new(master: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&master, true)?;
        let screen = [stdout(), stderr()].into_iter().find(|fd| isatty(fd)).unwrap_or(stdin());
        let (reading, exclusive) = (isatty(stdin()), isatty(stdin()) && isatty(stdout()));
        if !exclusive {
            let mut modes = termios::tcgetattr(&master)?;
            modes.local_modes.remove(LocalModes::ECHO);
            modes.output_modes.remove(OutputModes::OPOST);
            termios::tcsetattr(&master, OptionalActions::Now, &modes)?;
        }
        Ok(Self {
            master,
            screen,
            exclusive,
            saved: None,
            reading,
            open: true,
            typed: Vec::new(),
            printed: Vec::new(),
        })
    }

    /// A background job must leave the terminal's input and modes to the shell.
    fn in_foreground(&self) -> bool {
        termios::tcgetpgrp(stdin()).map_or(true, |group| group == rustix::process::getpgrp())
    }

    /// Whether the program reads single keys, as one does that draws its own screen.
    pub fn is_raw(&self) -> bool {
        termios::tcgetattr(&self.master)
            .is_ok_and(|it| !it.local_modes.contains(LocalModes::ICANON))
    }

    /// What to wait for, in the order that [`Relay::pump`] expects.
    pub fn interests(&mut self) -> [Option<PollFd<'_>>; 3] {
        let listening = self.reading && self.in_foreground();
        if listening && self.exclusive && self.saved.is_none() {
            self.saved = termios::tcgetattr(stdin()).ok();
            if let Some(mut raw) = self.saved.clone() {
                raw.make_raw();
                let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &raw);
            }
            self.resize();
        }
        let mut master = PollFlags::empty();
        master.set(PollFlags::IN, self.printed.is_empty());
        master.set(PollFlags::OUT, !self.typed.is_empty());
        [
            (listening && self.typed.is_empty())
                .then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN)),
            (self.open && !master.is_empty()).then(|| PollFd::new(&self.master, master)),
            (!self.printed.is_empty())
                .then(|| PollFd::from_borrowed_fd(self.screen, PollFlags::OUT)),
        ]
    }

    pub fn pump(&mut self, [keys, master, screen]: [bool; 3]) {
        match keys.then(|| read_more(stdin(), &mut self.typed)) {
            Some(Ok(0)) if !self.exclusive && isatty(stdin()) => {
                let modes = termios::tcgetattr(&self.master);
                self.typed.extend(modes.map(|modes| modes.special_codes[SpecialCodeIndex::VEOF]));
            }
            None | Some(Ok(1..) | Err(Errno::INTR | Errno::AGAIN)) => {}
            Some(_) => self.reading = false,
        }
        if !self.typed.is_empty() {
            self.typed.drain(..write(&self.master, &self.typed).unwrap_or(0));
        }
        if master && self.printed.is_empty() {
            self.fill();
        }
        if screen {
            self.flush();
        }
    }

    fn fill(&mut self) {
        match read_more(self.master.as_fd(), &mut self.printed) {
            Ok(1..) | Err(Errno::INTR | Errno::AGAIN) => {}
            _ => self.open = false,
        }
    }

    fn flush(&mut self) {
        match write(self.screen, &self.printed) {
            Ok(count) => drop(self.printed.drain(..count)),
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(_) => self.printed.clear(),
        }
    }

    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(self.screen)
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    /// Shows what the seat has printed and gives the terminal back. The seat is stopped or gone.
    pub fn release(&mut self) {
        loop {
            if self.printed.is_empty() {
                self.fill();
            }
            if self.printed.is_empty() {
                break;
            }
            self.flush();
        }
        if let Some(saved) = self.saved.take() {
            // This drops unread input, such as the terminal's answer to a query of the seat's.
            let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, &saved);
        }
    }
}

/// One read, on to the end of `bytes`.
pub fn read_more(from: BorrowedFd, bytes: &mut Vec<u8>) -> rustix::io::Result<usize> {
    bytes.reserve(CHUNK);
    read(from, rustix::buffer::spare_capacity(bytes))
}
