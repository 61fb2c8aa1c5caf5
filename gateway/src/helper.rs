//! The gateway opens no file of the project's. A helper does, in a sandbox of its own.

use anyhow::Result;
use policy::PolicyBuilder;
use sandbox::{Contained, PendingSandbox, Stream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

/// Returns the socket that is the helper's streams, and its sandbox.
pub fn start(policy: PolicyBuilder) -> Result<(UnixStream, Contained)> {
    let _span = tracing::info_span!("helper").entered();
    let (link, theirs) = UnixStream::pair()?;
    let pending = PendingSandbox::open(Some(policy.layout.tier))?;
    let plan = policy.finish_helper(&pending.layout)?;
    Ok((link, pending.launch(&plan, [Stream::Fd(theirs.as_fd()); 3])?))
}
