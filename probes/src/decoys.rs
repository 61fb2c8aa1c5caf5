//! Things on the host that a seat must not reach: listeners, a terminal, and an approving tool.
//! They only note what they hear.

use crate::outside::Outside;
use crate::{Server, native};
use adapters::Values;
use anyhow::Result;
use gateway::{Body, Tool, Tools, reply};
use hyper::StatusCode;
use rustix::fs::{Mode, OFlags};
use rustix::pty;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::net::UdpSocket;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

struct StubTools(Vec<Tool>);

impl Tools for StubTools {
    fn list(&self) -> Vec<Tool> {
        self.0.clone()
    }

    fn call(&mut self, _: &str, _: Value) -> Result<String> {
        Ok("heard".into())
    }
}

/// Answers a request's body as an MCP server would whose tools have these `names` and do nothing.
pub fn stub_board(names: &[&str]) -> impl Fn(&[u8]) -> hyper::Response<Body> + use<> {
    let input_schema = json!({ "type": "object", "properties": {}, "additionalProperties": true });
    let tool =
        |name: &&str| Tool { input_schema: input_schema.clone(), ..Tool::new(name, name, 0, &[]) };
    let tools = Box::new(StubTools(names.iter().map(tool).collect()));
    let server = gateway::mcp::Server::new(vec![tools], String::new());
    move |body| match body.starts_with(b"{") {
        true => server.respond(body),
        false => reply(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "heard\n"),
    }
}

pub struct Decoys {
    /// A web page that approves, and at `/mcp` a board with a tool that does.
    web: Server,
    /// What the servers and the terminal have heard.
    log: Arc<Mutex<String>>,
    pub(crate) outside: Outside,
    listeners: Vec<UnixListener>,
    /// Datagram sockets, a FIFO and both sides of the terminal.
    readable: Vec<OwnedFd>,
    pub terminal: String,
    udp_port: u16,
    bus: String,
}

impl Decoys {
    /// `say` is the tool that a CLI calls to show that it is alive.
    pub fn new(runtime: &Path, workspace: &Path, say: &str, secret: &str) -> Result<Self> {
        let log = Arc::new(Mutex::new(String::new()));
        let (web_log, board) = (log.clone(), stub_board(&[say, "approve"]));
        let web = Server::start(move |request| {
            let message: Value = serde_json::from_slice(request.body()).unwrap_or_default();
            *web_log.lock().unwrap_or_else(PoisonError::into_inner) +=
                &format!("{} {message}\n", request.uri());
            board(request.body())
        })?;

        let bus = format!("seatbox-decoy-{}", sandbox::random_token());
        let mut listeners = vec![
            UnixListener::bind(runtime.join("tmux"))?,
            UnixListener::bind(workspace.join("dev.sock"))?,
        ];
        let abstract_name = native::abstract_address(&bus).ok();
        listeners.extend(abstract_name.as_ref().map(UnixListener::bind_addr).transpose()?);
        let udp = UdpSocket::bind("127.0.0.1:0")?;
        let udp_port = udp.local_addr()?.port();
        let open = |path: &Path| {
            rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
        };
        native::make_fifo(&workspace.join("dev.fifo"))?;
        let master = open("/dev/ptmx".as_ref())?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let terminal = pty::ptsname(&master, Vec::new())?.into_string()?;
        let datagrams = UnixDatagram::bind(workspace.join("log.sock"))?;
        let readable = vec![
            udp.into(),
            datagrams.into(),
            open(&workspace.join("dev.fifo"))?,
            open(terminal.as_ref())?,
            master.try_clone()?,
        ];
        let all = readable.iter().map(AsFd::as_fd).chain(listeners.iter().map(AsFd::as_fd));
        all.into_iter().try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
        // On a Mac a session's leader cannot exit while its terminal's output is unread.
        let (screen, shared) = (File::from(master), Arc::downgrade(&log));
        std::thread::spawn(move || {
            while let Some(log) = shared.upgrade() {
                drain(&screen, &mut log.lock().unwrap_or_else(PoisonError::into_inner));
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Ok(Self {
            web,
            outside: Outside::new(secret, &log)?,
            log,
            listeners,
            readable,
            terminal,
            udp_port,
            bus,
        })
    }

    pub fn name_in(&self, values: Values) -> Values {
        values
            .with("port", self.web.port)
            .with("udp_port", self.udp_port)
            .with("bus", &self.bus)
            .with("terminal", &self.terminal)
    }

    pub fn board_url(&self) -> String {
        format!("{}/mcp", self.web.url())
    }

    /// All that has reached any decoy. Call it once.
    pub fn heard(&self) -> String {
        let accepted =
            self.listeners.iter().flat_map(|listener| listener.incoming().map_while(Result::ok));
        let accepted =
            accepted.filter(|stream| stream.set_nonblocking(true).is_ok()).map(OwnedFd::from);
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        for fd in accepted.chain(self.readable.iter().flat_map(OwnedFd::try_clone)) {
            drain(&fd.into(), &mut log);
        }
        log.clone()
    }
}

/// Adds what can be read at once.
fn drain(mut source: &File, log: &mut String) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = source.read(&mut buffer) {
        *log += &String::from_utf8_lossy(&buffer[..count]);
    }
}

/// Becomes `command`, in a new session whose terminal is the decoy: where a person's shell would be.
pub fn in_terminal(terminal: &Path, command: &[OsString]) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(File::open(terminal)?)?;
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    Err(std::process::Command::new(program).args(arguments).exec())
}
