//! Makes the calls that Landlock cannot judge, for the program and on a copy of their arguments.
//!
//! Nothing in memory is checked and then left to the program's own call, since it could change in
//! between. Reads and writes never come here, and of opens only those that may be of a pty or of
//! shared memory.

mod call;
mod memory;
mod ptys;
mod request;
mod sockets;
mod tcp;

pub use request::{ADJUSTING, CALLS, SYS_FCHMODAT2};

use crate::fault_injection::without;
use crate::{Access, Layer, Plan, sys};
use call::{Answer, Call, Listener};
use memory::{Memory, name_of};
use request::Request;
use rustix::io::Errno;
use rustix::process::Pid;
use sockets::Sockets;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, thread};

/// Connections that may be waiting at once. Each has a thread.
const MAX_WAITING: usize = 256;

/// What the listener has made for the program.
pub struct Made {
    pub sockets: Sockets,
    pub memory: Memory,
}

/// Serves `fd` on a thread of its own, so that no call can hold up the watcher.
pub fn start(fd: OwnedFd, plan: &Plan) -> io::Result<Arc<Made>> {
    let writable = plan.view.values().filter(|entry| entry.access == Access::Write);
    let writable = writable.filter_map(|entry| plan.real_path(entry)).map(PathBuf::from).collect();
    let memory = Memory::new(&plan.layout.private.join("shm"), plan.limits.memory)?;
    let (listener, made) = (
        Arc::new(Listener { fd, writable }),
        Arc::new(Made { sockets: Sockets::new(plan), memory }),
    );
    let for_the_watcher = made.clone();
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
                Call { listener: listener.clone(), id: notice.id, thread }
                    .serve(&made, notice.data);
            }
        }
    };
    thread::Builder::new().spawn(serve).map(|_| for_the_watcher)
}

impl Call {
    fn serve(self, made: &Arc<Made>, data: libc::seccomp_data) {
        let Made { sockets, memory: shared } = &**made;
        let memory = |address, most| {
            let mut bytes = vec![0; most];
            // The filters of some containers refuse the quicker call.
            let count = sys::read_memory(self.thread, address, &mut bytes)
                .or_else(|_| std::fs::File::open(self.own("mem"))?.read_at(&mut bytes, address))
                .unwrap_or(0);
            bytes.truncate(count);
            bytes
        };
        let answer = match request::decode(data.nr.into(), data.args, &memory) {
            _ if without(Layer::Listener) => Ok(Answer::Proceed),
            _ if !sys::is_waiting(self.listener.fd.as_fd(), self.id) => return,
            Err(error) => Err(error),
            Ok(Request::Socket { family, kind }) => sockets.create(&self, family, kind),
            Ok(Request::Bind(fd, address)) => sockets.bind(&self, fd, address),
            Ok(Request::Change(target, change)) => self.change(&target, change),
            Ok(Request::Open(path, flags, mode)) => {
                let pty =
                    path.strip_prefix("/dev/pts").ok().and_then(|it| it.to_str()?.parse().ok());
                match (name_of(&path), pty) {
                    (Some(name), _) => shared.open(&self, name, flags, mode),
                    (_, Some(number)) => ptys::open_by_name(&self, number, flags),
                    _ => Ok(Answer::Proceed),
                }
            }
            Ok(Request::Link(old, new)) => name_of(&old)
                .zip(name_of(&new))
                .map_or(Ok(Answer::Proceed), |(old, new)| shared.link(old, new)),
            Ok(Request::Unlink(path)) => {
                name_of(&path).map_or(Ok(Answer::Proceed), |it| shared.unlink(it))
            }
            Ok(Request::Peer(master, flags)) => ptys::open_peer(&self, master, flags),
            Ok(Request::Segment { key, bytes, flags }) => shared.segment(key, bytes, flags),
            Ok(Request::UseSegment(id, command)) => shared.use_segment(id, command),
            Ok(Request::Adjust(id)) if self.is_own_id(id) => Ok(Answer::Proceed),
            Ok(Request::Adjust(id)) if PathBuf::from(format!("/proc/{id}")).exists() => {
                Err(Errno::PERM)
            }
            Ok(Request::Adjust(_)) => Err(Errno::SRCH),
            Ok(Request::Other) => Ok(Answer::Proceed),
            Ok(Request::Connect(..)) if Arc::strong_count(&self.listener) > MAX_WAITING => {
                Err(Errno::AGAIN)
            }
            Ok(Request::Connect(fd, address)) => {
                let (call, made) = (self.clone(), made.clone());
                let connect = move || call.answer(made.sockets.connect(&call, fd, address));
                match thread::Builder::new().stack_size(256 << 10).spawn(connect) {
                    Ok(_) => return,
                    Err(_) => Err(Errno::AGAIN),
                }
            }
        };
        self.answer(answer);
    }
}
