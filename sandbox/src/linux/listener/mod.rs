//! Makes the calls that Landlock cannot judge, for the program and on a copy of their arguments.
//!
//! Nothing is checked and then left to the program's own call, whose arguments could change in
//! between. Opens, reads and writes never come here.

mod request;
mod sockets;

pub use request::{CALLS, SYS_FCHMODAT2};

use crate::knockout::without;
use crate::{Access, Layer, Plan, sys};
use request::{Change, Request, Target};
use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::process::Pid;
use sockets::Sockets;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, thread};

/// Connections that may be waiting at once. Each has a thread.
const MAX_WAITING: usize = 256;

struct Listener {
    fd: OwnedFd,
    /// The real paths that the program can write.
    writable: Vec<PathBuf>,
    sockets: Sockets,
}

/// One call, and the thread that waits for its answer.
#[derive(Clone)]
struct Call {
    listener: Arc<Listener>,
    id: u64,
    thread: Pid,
}

enum Answer {
    Value(i64),
    /// The kernel may make the call itself, because Landlock judges all that it could turn into.
    Proceed,
}

/// Serves `fd` on a thread of its own, so that no call can hold up the watcher.
pub fn start(fd: OwnedFd, plan: &Plan) -> io::Result<()> {
    let writable = plan.view.values().filter(|entry| entry.access == Access::Write);
    let writable = writable.filter_map(|entry| plan.real_path(entry)).map(PathBuf::from).collect();
    let listener = Arc::new(Listener { fd, writable, sockets: Sockets::new(plan) });
    crate::process::allow_all_files();
    sys::wake_in_step(listener.fd.as_fd());
    let serve = move || {
        let mut ready = [rustix::event::PollFd::new(&listener.fd, rustix::event::PollFlags::IN)];
        // It hangs up when the last process has ended.
        while crate::process::poll(&mut ready, None).is_ok()
            && !ready[0].revents().contains(rustix::event::PollFlags::HUP)
        {
            // A call is withdrawn when its thread gets a signal.
            if let Ok(notice) = sys::next_call(listener.fd.as_fd())
                && let Some(thread) = Pid::from_raw(notice.pid as i32)
            {
                Call { listener: listener.clone(), id: notice.id, thread }.serve(notice.data);
            }
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

impl Call {
    fn serve(self, data: libc::seccomp_data) {
        let memory = |address, most| {
            let mut bytes = vec![0; most];
            let count = sys::read_memory(self.thread, address, &mut bytes).unwrap_or(0);
            bytes.truncate(count);
            bytes
        };
        let sockets = &self.listener.sockets;
        let answer = match request::decode(data.nr.into(), data.args, &memory) {
            _ if without(Layer::Listener) => Ok(Answer::Proceed),
            _ if !sys::is_waiting(self.listener.fd.as_fd(), self.id) => return,
            Err(error) => Err(error),
            Ok(Request::Socket { family, kind }) => sockets.create(&self, family, kind),
            Ok(Request::Bind(fd, address)) => sockets.bind(&self, fd, address),
            Ok(Request::Change(target, change)) => self.change(&target, change),
            Ok(Request::Connect(..)) if Arc::strong_count(&self.listener) > MAX_WAITING => {
                Err(Errno::AGAIN)
            }
            Ok(Request::Connect(fd, address)) => {
                let call = self.clone();
                let connect =
                    move || call.answer(call.listener.sockets.connect(&call, fd, address));
                match thread::Builder::new().stack_size(256 << 10).spawn(connect) {
                    Ok(_) => return,
                    Err(_) => Err(Errno::AGAIN),
                }
            }
        };
        self.answer(answer);
    }

    fn answer(&self, answer: Result<Answer, Errno>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Value(value)) => (value, 0, 0),
            Ok(Answer::Proceed) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (0, -error.raw_os_error(), 0),
        };
        let answer = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        sys::answer_call(self.listener.fd.as_fd(), answer);
    }

    /// Gives the program `fd`, as its lowest free descriptor or `in_place_of` one.
    fn give(&self, fd: BorrowedFd, in_place_of: Option<i32>, flags: i32) -> Result<i64, Errno> {
        let gift = libc::seccomp_notif_addfd {
            id: self.id,
            flags: in_place_of.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: fd.as_raw_fd() as u32,
            newfd: in_place_of.unwrap_or(0) as u32,
            newfd_flags: (flags & libc::O_CLOEXEC) as u32,
        };
        sys::give_descriptor(self.listener.fd.as_fd(), gift).map_err(errno)
    }

    fn own(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.thread.to_string()).join(name)
    }

    /// A handle on the target's file, if that lies in a tree that the program can write. It is the
    /// handle that is checked and then used, so how the path led there does not matter.
    fn open_writable(&self, Target { from, path, follow }: &Target) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let start = if *from == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{from}") };
        let path = match (path.strip_prefix("/proc/self"), path.strip_prefix("/dev/fd")) {
            (Ok(rest), _) => self.own(rest),
            (_, Ok(number)) => self.own("fd").join(number),
            _ if path.as_os_str().is_empty() => self.own(&start),
            _ => path.clone(),
        };
        let start = path.is_relative().then(|| fs::open(self.own(start), flags, Mode::empty()));
        let start = start.transpose().map_err(|_| Errno::BADF)?;
        let own = path.starts_with(self.own(""));
        let node = fs::openat2(
            start.as_ref().map_or(CWD, AsFd::as_fd),
            &path,
            if *follow || own { flags } else { flags | OFlags::NOFOLLOW },
            Mode::empty(),
            // Any other way into `/proc/self` would lead to init's own descriptors.
            if own { ResolveFlags::empty() } else { ResolveFlags::NO_MAGICLINKS },
        )?;
        let real = std::fs::read_link(handle(&node)).map_err(errno)?;
        match self.listener.writable.iter().any(|tree| real.starts_with(tree)) {
            true => Ok(node),
            false => Err(Errno::PERM),
        }
    }

    fn change(&self, target: &Target, change: Change) -> Result<Answer, Errno> {
        let node = self.open_writable(target)?;
        let given = |id: u32| Some(id).filter(|id| *id != u32::MAX);
        match change {
            Change::Mode(mode) => fs::chmod(handle(&node), Mode::from_bits_retain(mode & 0o7777)),
            Change::Owner(user, group) => {
                let (user, group) =
                    (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
                fs::chownat(&node, "", user, group, AtFlags::EMPTY_PATH)
            }
            Change::Times(times) => fs::utimensat(&node, "", &times, AtFlags::EMPTY_PATH),
        }
        .map(|()| Answer::Value(0))
    }
}

/// A path that leads to exactly the file that `node` holds.
fn handle(node: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", node.as_raw_fd())
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
