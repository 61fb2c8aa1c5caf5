//! The `seatbelt` tier, for macOS: the program starts under `sandbox-exec`.

mod profile;
mod system;

pub use profile::tag;
pub use system::show_system;

use crate::channel::{Channel, LaunchRequest};
use crate::error::Step;
use crate::init::{self, Confined, Jail};
use crate::scratch::Scratch;
use crate::{Error, Layer, Layout, Plan, Tier, os, sys};
pub(crate) use profile::DEVICES;
use profile::Profile;
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

/// A longer one has the whole profile rejected.
const MAX_PATH: usize = 1023;
const MAX_DENIALS: usize = 50;

/// One of the Mac's own programs, where there is a Mac or a test's stand-in for one.
pub fn tool(name: &str) -> Option<PathBuf> {
    let usual = cfg!(target_os = "macos").then(|| "/usr/bin".into());
    crate::fault_injection::stand_in_mac().or(usual).map(|directory| directory.join(name))
}

/// As a Mac would have it, for a profile that is read elsewhere.
pub fn layout_of_a_mac() -> Layout {
    let base = &crate::scratch::bases()[0];
    let private = Path::new("/private").join(base.strip_prefix("/").unwrap_or(base)).join("TURN");
    Layout { tier: Tier::Seatbelt, private, ..Layout::default() }
}

/// The profile and its parameters, as sections with a title and lines.
pub fn describe(plan: &Plan) -> Vec<(String, Vec<String>)> {
    let Profile { text, parameters } = Profile::new(plan, None);
    let parameters =
        parameters.iter().enumerate().map(|(number, path)| format!("P{number} = {path:?}"));
    vec![
        ("Seatbelt".into(), text.lines().map(Into::into).collect()),
        ("Parameters".into(), parameters.collect()),
    ]
}

/// What the system log says was denied to the sandbox with this `tag` in the last `minutes`. It
/// explains a failure, and proves nothing.
pub fn denials(tag: &str, minutes: u64) -> io::Result<BTreeSet<String>> {
    let tag = tag.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "");
    let log = Command::new(tool("log").ok_or(io::ErrorKind::Unsupported)?)
        .args(["show", "--style", "compact", "--last", &format!("{minutes}m"), "--predicate"])
        .arg(format!("eventMessage CONTAINS \"{tag}\""))
        .stdin(Stdio::null())
        .output()?;
    if !log.status.success() {
        return Err(io::Error::other(
            String::from_utf8_lossy(log.stderr.trim_ascii()).into_owned(),
        ));
    }
    // "Sandbox: cat(123) deny(1) file-read-data /etc/x", with the tag on the next line.
    let text = String::from_utf8_lossy(&log.stdout);
    let denied = text
        .lines()
        .filter_map(|line| Some(line.split_once(" deny(")?.1.split_once(") ")?.1.to_owned()));
    Ok(BTreeSet::from_iter(denied).into_iter().take(MAX_DENIALS).collect())
}

struct Seatbelt {
    launcher: PathBuf,
    layout: Layout,
    scratch: Scratch,
    /// It leads a process group.
    program: Option<Pid>,
}

pub fn start_init(layout: &Layout, channel: &Channel) -> Result<Pid, Error> {
    let launcher = tool("sandbox-exec").filter(|launcher| launcher.exists());
    let launcher =
        launcher.ok_or(io::ErrorKind::NotFound).host_step("find /usr/bin/sandbox-exec")?;
    let open = || {
        os::adopt_orphans().host_step("become the watcher")?;
        let scratch = Scratch::make(layout)?;
        Ok(Seatbelt { launcher, layout: layout.clone(), scratch, program: None })
    };
    sys::fork(|| init::run(channel, open)).host_step("start the watcher")
}

impl Jail for Seatbelt {
    fn build(&mut self, request: &LaunchRequest) -> Result<Vec<OwnedFd>, Error> {
        self.scratch.fill(&request.plan).map(|()| Vec::new())
    }

    fn enter(
        &mut self,
        LaunchRequest { plan, terminals, .. }: &LaunchRequest,
        confined: Confined,
    ) -> Result<Infallible, Error> {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let terminal = terminals
            .iter()
            .position(|is| *is)
            .map(|at| rustix::termios::ttyname(streams[at], Vec::new()));
        let terminal = terminal.transpose().step("name the private pty")?;
        let terminal = terminal.as_ref().map(|name| Path::new(OsStr::from_bytes(name.as_bytes())));
        let Profile { text, parameters } = Profile::new(plan, terminal);

        let mut command = Command::new(&self.launcher);
        command.env_clear().envs(&plan.env).arg("-p").arg(text);
        for (number, path) in parameters.iter().enumerate() {
            if path.as_os_str().len() > MAX_PATH {
                return Err(io::Error::other("it is too long"))
                    .step(format_args!("write a rule for {path:?}"));
            }
            command
                .arg("-D")
                .arg(OsString::from_iter([format!("P{number}=").as_ref(), path.as_os_str()]));
        }
        confined(vec![Layer::Seatbelt, Layer::Watcher])?;
        let cause =
            command.arg("--").arg(plan.program_as_named()).args(plan.argv.iter().skip(1)).exec();
        Err(cause).step(format_args!("run {:?}", self.launcher))
    }

    fn attend(&mut self, _: &Plan, program: Pid) -> Result<(), Error> {
        self.program = Some(program);
        Ok(())
    }

    fn signal_all(&self, signal: Signal) {
        // One that has ended since it was listed needs no signal.
        os::members(process::getpid(), &self.layout)
            .into_iter()
            .for_each(|pid| _ = process::kill_process(pid, signal));
    }

    /// There is no call that kills them all at once, and one that keeps forking can slip between a
    /// listing and its check, so this goes on until several listings in a row find none.
    fn sweep(&self) -> u32 {
        let (mut found, mut clean) = (BTreeSet::new(), 0);
        self.program.iter().for_each(|group| _ = process::kill_process_group(*group, Signal::KILL));
        for _ in 0..1000 {
            while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
            let members = os::members(process::getpid(), &self.layout);
            clean = if members.is_empty() { clean + 1 } else { 0 };
            if clean == 5 {
                break;
            }
            members.iter().for_each(|pid| _ = process::kill_process(*pid, Signal::KILL));
            found.extend(members.iter().map(|pid| pid.as_raw_pid()));
            std::thread::sleep(Duration::from_millis(1));
        }
        found.len() as u32
    }
}
