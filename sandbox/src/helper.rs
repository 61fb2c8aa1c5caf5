//! Starts init. That takes a fork, which a program with threads cannot make safely, so such a
//! program runs itself once more as a helper that does.

use crate::channel::{Channel, Report};
use crate::error::Step;
use crate::{Error, Layout, Tier, os, process, seatbelt, sys};
use rustix::process::Pid;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

/// The helper's `argv[0]`.
const NAME: &str = "seatbox-sandbox-helper";

static CAN_BE_A_HELPER: AtomicBool = AtomicBool::new(false);

/// A sandbox's first process. Dropping this waits for it to exit, which it does once its channel has
/// closed.
pub struct Init {
    pub(crate) pid: Pid,
    /// It is init's parent, and reaps it when its own stdin closes.
    helper: Option<Child>,
}

impl Drop for Init {
    fn drop(&mut self) {
        match &mut self.helper {
            // This fails only if the kernel has reaped the helper already.
            Some(helper) => drop(helper.wait()),
            None => process::reap(self.pid),
        }
    }
}

/// Call this first in `main` of a program that opens sandboxes while it has threads. It returns at
/// once, unless this process was started as a helper.
pub fn serve_if_helper() {
    CAN_BE_A_HELPER.store(true, Ordering::Relaxed);
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        std::process::exit(serve().map_or(125, |()| 0));
    }
}

/// The helper's life. Its stdout is init's channel, and its stderr is the way to report init's pid.
fn serve() -> io::Result<()> {
    let take = |fd: BorrowedFd| fd.try_clone_to_owned().map(|fd| Channel(fd.into()));
    let (channel, caller) = (take(io::stdout().as_fd())?, take(io::stderr().as_fd())?);
    let mut lifeline = std::fs::File::from(io::stdin().as_fd().try_clone_to_owned()?);
    process::release_streams()?;
    let (layout, _) = caller.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let init = fork_init(&layout, &channel).map(|pid| Init { pid, helper: None });
    drop(channel);
    caller.send(&init.as_ref().map(|init| init.pid.as_raw_pid()).map_err(Report::from), &[])?;
    io::copy(&mut lifeline, &mut io::sink()).map(drop)
}

fn fork_init(layout: &Layout, channel: &Channel) -> Result<Pid, Error> {
    match layout.tier {
        Tier::Seatbelt => seatbelt::start_init(layout, channel),
        _ => os::start_init(layout, channel),
    }
}

/// `channel` is init's end.
pub(crate) fn start_init(layout: &Layout, channel: Channel) -> Result<Init, Error> {
    if !CAN_BE_A_HELPER.load(Ordering::Relaxed) || sys::has_one_thread().unwrap_or(false) {
        return fork_init(layout, &channel).map(|pid| Init { pid, helper: None });
    }
    let (mut child, answer) = ask_helper(layout, channel).host_step("start the helper")?;
    let error = match answer {
        Some(Ok(pid)) => return Ok(Init { pid, helper: Some(child) }),
        Some(Err(Report::Failed { message, status, obstacle })) => {
            Error::Inside { message, status, obstacle }
        }
        _ => Error::Step {
            step: "hear from the helper".into(),
            cause: io::ErrorKind::UnexpectedEof.into(),
        },
    };
    child.wait().host_step("reap the helper")?;
    Err(error)
}

/// Starts a helper, and returns it with its answer if it gives one.
fn ask_helper(
    layout: &Layout,
    channel: Channel,
) -> io::Result<(Child, Option<Result<Pid, Report>>)> {
    let (ours, theirs) = Channel::pair()?;
    let [stdout, stderr] = [channel, theirs].map(|end| std::os::fd::OwnedFd::from(end.0));
    let mut helper = Command::new(process::own_program()?);
    std::os::unix::process::CommandExt::arg0(&mut helper, NAME);
    let child = helper.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn()?;
    drop(helper);
    let answer = ours.send(layout, &[]).and_then(|()| ours.receive::<Result<i32, Report>>());
    let answer =
        answer.ok().flatten().and_then(|(answer, _)| answer.map(Pid::from_raw).transpose());
    Ok((child, answer))
}
