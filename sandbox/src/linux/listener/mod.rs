//! Makes the calls that Landlock cannot judge, for the program and on a copy of their arguments.
//!
//! Nothing is checked and then left to the program's own call, whose arguments could change in
//! between. Opens, reads and writes never come here.

mod call;
mod request;
mod sockets;

pub use request::{CALLS, SYS_FCHMODAT2};

use crate::fault_injection::without;
use crate::{Access, Layer, Plan, sys};
use call::{Answer, Call, Listener};
use request::Request;
use rustix::io::Errno;
use rustix::process::Pid;
use sockets::Sockets;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, thread};

/// Connections that may be waiting at once. Each has a thread.
const MAX_WAITING: usize = 256;

/// Serves `fd` on a thread of its own, so that no call can hold up the watcher.
pub fn start(fd: OwnedFd, plan: &Plan) -> io::Result<()> {
    let writable = plan.view.values().filter(|entry| entry.access == Access::Write);
    let writable = writable.filter_map(|entry| plan.real_path(entry)).map(PathBuf::from).collect();
    let (listener, sockets) = (Arc::new(Listener { fd, writable }), Arc::new(Sockets::new(plan)));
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
                    .serve(&sockets, notice.data);
            }
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

impl Call {
    fn serve(self, sockets: &Arc<Sockets>, data: libc::seccomp_data) {
        let memory = |address, most| {
            let mut bytes = vec![0; most];
            let count = sys::read_memory(self.thread, address, &mut bytes).unwrap_or(0);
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
            Ok(Request::Connect(..)) if Arc::strong_count(&self.listener) > MAX_WAITING => {
                Err(Errno::AGAIN)
            }
            Ok(Request::Connect(fd, address)) => {
                let (call, sockets) = (self.clone(), sockets.clone());
                let connect = move || call.answer(sockets.connect(&call, fd, address));
                match thread::Builder::new().stack_size(256 << 10).spawn(connect) {
                    Ok(_) => return,
                    Err(_) => Err(Errno::AGAIN),
                }
            }
        };
        self.answer(answer);
    }
}
