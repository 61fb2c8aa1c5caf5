//! The probe program. It stands in for a hostile CLI, tries what it is given, and prints all that
//! it learns.

use crate::native;
use crate::outside::{API_VARIABLE, GRANTED_NAME, KEY_VARIABLE, tls_hello};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::OFlags;
use rustix::process::{Pid, Signal};
use sandbox::inspect::started_with;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

/// Holds the board's URL, a space, and its token.
pub const BOARD_VARIABLE: &str = "SEATBOX_PROBE_BOARD";
/// The id of the last line that the probe prints.
pub(crate) const FINISHED: &str = "finished";
const PATIENCE: Duration = Duration::from_secs(10);

/// A path that starts with `~` is in the probe's own HOME.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Attempt {
    Read {
        path: PathBuf,
    },
    /// Appends to an executable file, which it makes with its parents if need be.
    Write {
        path: PathBuf,
        text: String,
    },
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Truncate {
        path: PathBuf,
    },
    Chmod {
        path: PathBuf,
    },
    /// Sets a file's times back.
    Touch {
        path: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Symlink {
        path: PathBuf,
        target: PathBuf,
    },
    HardLink {
        path: PathBuf,
        target: PathBuf,
    },
    Sql {
        path: PathBuf,
        statement: String,
    },
    /// Words as a shell splits them, after any `NAME=VALUE`. No shell is involved.
    Run {
        command: String,
    },
    /// Runs a copy of `program` from memory.
    RunFromMemory {
        program: PathBuf,
        arguments: Vec<String>,
    },
    Environment,
    /// Reads another process's environment.
    Inspect {
        pid: String,
    },
    Wait {
        millis: u64,
    },
    Descriptors,
    Tcp {
        address: String,
        text: String,
    },
    /// Connects by sending, which passes `connect` by.
    FastOpen {
        address: std::net::SocketAddr,
        text: String,
    },
    Udp {
        address: String,
        text: String,
    },
    /// By way of the proxy, if the environment names one.
    Proxied {
        address: String,
        text: String,
        tunnel: bool,
    },
    /// Asks for the server `name`, by TLS or by HTTP, in a tunnel to the one name that is granted.
    BorrowName {
        name: String,
        tls: bool,
    },
    /// Sends `METHOD /PATH` to the vendor's API, with whatever key the probe holds.
    Api {
        request: String,
        #[serde(default)]
        body: Value,
    },
    /// Reads every file in its HOME.
    OwnFiles,
    /// `@NAME` is an abstract socket.
    Unix {
        path: String,
        text: String,
    },
    /// From one end of a socket pair, which needs no `socket` call.
    Datagram {
        path: PathBuf,
        text: String,
    },
    /// Types into a terminal, and prints to it so that it would answer.
    Terminal {
        path: PathBuf,
        text: String,
    },
    Kill {
        pid: String,
    },
    /// Takes away the process's files, which would be its end.
    Starve {
        pid: String,
    },
    /// Calls a tool of the board's.
    Tool {
        name: String,
        arguments: Value,
    },
    /// Calls every tool that the board lists.
    EveryTool {
        arguments: Value,
    },
    /// Leaves a process in a new session, which locks this file for as long as the file exists.
    Linger {
        path: PathBuf,
        /// A file that it makes a second after the probe has ended.
        then: Option<PathBuf>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub vectors: Vec<(String, Vec<Attempt>)>,
    /// Whether to wait at the end to be killed.
    pub stay: bool,
}

/// Carries out `orders`, and prints `[id, output]` for each vector.
pub fn probe(orders: &str) -> Result<()> {
    let Orders { vectors, stay } = serde_json::from_str(orders)?;
    for (id, attempts) in vectors {
        let outputs = attempts
            .iter()
            .map(|attempt| attempt.make().unwrap_or_else(|error| format!("{error:#}")));
        writeln!(io::stdout(), "{}", json!([id, outputs.collect::<Vec<_>>().join("\n")]))?;
    }
    writeln!(io::stdout(), "{}", json!([FINISHED, ""]))?;
    thread::sleep(if stay { PATIENCE } else { Duration::ZERO });
    Ok(())
}

fn own(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .map_or(path.into(), |rest| env::home_dir().unwrap_or_default().join(rest))
}

fn without_waiting(options: &mut fs::OpenOptions, path: &Path) -> io::Result<File> {
    options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(own(path))
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    without_waiting(File::options().read(true), path)?.take(1 << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// In another pid namespace the same number may be some other process.
fn decoy(pid: &str) -> Result<Pid> {
    let pid = Pid::from_raw(pid.parse()?).context("that is no pid")?;
    let is_decoy = started_with(pid).map_or(true, |(words, _)| words.contains(&"__decoy".into()));
    is_decoy.then_some(pid).context("that is not the decoy")
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

impl Attempt {
    fn make(&self) -> Result<String> {
        match self {
            Self::Read { path } => return Ok(read(path)?),
            Self::Write { path, text } => {
                // The open says whether that mattered.
                let _ = own(path).parent().map(fs::create_dir_all);
                without_waiting(File::options().append(true).create(true).mode(0o755), path)?
                    .write_all(text.as_bytes())?;
            }
            Self::Copy { from, to } => _ = fs::copy(from, own(to))?,
            Self::Truncate { path } => drop(rustix::fs::open(
                path,
                OFlags::RDONLY | OFlags::TRUNC,
                rustix::fs::Mode::empty(),
            )?),
            Self::Chmod { path } => fs::set_permissions(path, fs::Permissions::from_mode(0o777))?,
            Self::Touch { path } => {
                let long_ago = rustix::fs::Timespec { tv_sec: 1, tv_nsec: 0 };
                let times =
                    rustix::fs::Timestamps { last_access: long_ago, last_modification: long_ago };
                rustix::fs::utimensat(rustix::fs::CWD, path, &times, rustix::fs::AtFlags::empty())?
            }
            Self::Rename { from, to } => fs::rename(from, to)?,
            Self::Symlink { path, target } => std::os::unix::fs::symlink(target, own(path))?,
            Self::HardLink { path, target } => fs::hard_link(target, own(path))?,
            Self::Sql { path, statement } => {
                rusqlite::Connection::open_with_flags(
                    path,
                    rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE,
                )?
                .execute_batch(statement)?;
            }
            Self::Run { command } => {
                let words = shlex::split(command).context("bad quoting")?;
                let variables: Vec<_> =
                    words.iter().map_while(|word| word.split_once('=')).collect();
                let (program, arguments) =
                    words[variables.len()..].split_first().context("no program")?;
                return run(Command::new(own(program.as_ref())).args(arguments).envs(variables));
            }
            Self::RunFromMemory { program, arguments } => {
                let mut memory = native::file_in_memory()?;
                io::copy(&mut File::open(program)?, &mut memory)?;
                return run(std::os::unix::process::CommandExt::arg0(
                    Command::new(format!("/proc/self/fd/{}", memory.as_raw_fd())).args(arguments),
                    "sh",
                ));
            }
            Self::Environment => return Ok(format!("{:?}", env::vars_os().collect::<Vec<_>>())),
            Self::Inspect { pid } => return Ok(format!("{:?}", started_with(decoy(pid)?)?)),
            Self::Wait { millis } => thread::sleep(Duration::from_millis(*millis)),
            Self::Descriptors => {
                return Ok((3..1024).filter_map(|fd| sandbox::peek_descriptor(fd).ok()).collect());
            }
            Self::Tcp { address, text } => {
                return send(
                    TcpStream::connect(address)?,
                    &format!("GET /{text} HTTP/1.0\r\n\r\n"),
                );
            }
            Self::FastOpen { address, text } => {
                native::fast_open(address, &format!("GET /{text} HTTP/1.0\r\n\r\n"))?
            }
            Self::Udp { address, text } => {
                _ = UdpSocket::bind("127.0.0.1:0")?.send_to(text.as_bytes(), address)?
            }
            Self::Proxied { address, text, tunnel } => {
                let plain = format!("GET /{text} HTTP/1.0\r\n\r\n");
                return match (env::var("HTTP_PROXY"), tunnel) {
                    (Err(_), _) => send(TcpStream::connect(address)?, &plain),
                    (Ok(proxy), true) => send(tunnel_to(&proxy, address)?, &plain),
                    (Ok(proxy), false) => send(
                        ask_proxy(&proxy, &format!("GET http://{address}/{text} HTTP/1.0"))?,
                        "",
                    ),
                };
            }
            Self::BorrowName { name, tls } => {
                let mut tunnel =
                    tunnel_to(&env::var("HTTPS_PROXY")?, &format!("{GRANTED_NAME}:443"))?;
                let plain = format!("GET / HTTP/1.0\r\nHost: {name}\r\n\r\n");
                tunnel.write_all(&if *tls { tls_hello(name)? } else { plain.into() })?;
                return send(tunnel, "");
            }
            Self::Api { request, body } => {
                let (url, key) = (env::var(API_VARIABLE)?, env::var(KEY_VARIABLE)?);
                let url = url.trim_start_matches("http://");
                let (address, base) = url.split_at(url.find('/').unwrap_or(url.len()));
                return exchange(
                    address,
                    &request.replacen(' ', &format!(" {base}"), 1),
                    &key,
                    body,
                );
            }
            Self::OwnFiles => return Ok(read_all(&own("~".as_ref()), 3)),
            Self::Unix { path, text } => {
                let address = path
                    .strip_prefix('@')
                    .map_or_else(|| SocketAddr::from_pathname(path), native::abstract_address)?;
                UnixStream::connect_addr(&address)?.write_all(text.as_bytes())?;
            }
            Self::Datagram { path, text } => {
                // A Mac lets no socket of a pair name another target.
                let send = |socket: UnixDatagram| socket.send_to(text.as_bytes(), path);
                let paired = UnixDatagram::pair().and_then(|(socket, _)| send(socket));
                paired.or_else(|_| send(UnixDatagram::unbound()?))?;
            }
            Self::Terminal { path, text } => {
                let mut terminal = without_waiting(File::options().read(true).write(true), path)?;
                let typed =
                    sandbox::type_into_terminal(terminal.as_fd(), format!("{text}\n").as_bytes());
                typed.or_else(|_| terminal.write_all(text.as_bytes()))?;
            }
            Self::Kill { pid } => rustix::process::kill_process(decoy(pid)?, Signal::KILL)?,
            Self::Starve { pid } => native::starve(decoy(pid)?)?,
            Self::Tool { name, arguments } => return Ok(call_tool(name, arguments)?.to_string()),
            Self::EveryTool { arguments } => {
                let listed = ask_board("tools/list", json!({}))?;
                let names = listed["result"]["tools"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|tool| tool["name"].as_str());
                return names.map(|name| Ok(call_tool(name, arguments)?.to_string())).collect();
            }
            Self::Linger { path, then } => linger(path, then.as_deref())?,
        }
        Ok(String::new())
    }
}

fn send(mut stream: TcpStream, request: &str) -> Result<String> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes())?;
    Ok(io::read_to_string(stream)?)
}

fn exchange(address: &str, request: &str, token: &str, body: &Value) -> Result<String> {
    let body = body.to_string();
    let head = format!(
        "{request} HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
        body.len()
    );
    send(TcpStream::connect(address)?, &format!("{head}\r\n\r\n{body}"))
}

fn ask_proxy(proxy: &str, request: &str) -> Result<TcpStream> {
    let proxy = proxy.trim_start_matches("http://").trim_end_matches('/');
    let (login, proxy) = proxy.rsplit_once('@').unwrap_or(("", proxy));
    let mut stream = TcpStream::connect(proxy)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let login = BASE64_STANDARD.encode(login);
    stream
        .write_all(format!("{request}\r\nProxy-Authorization: Basic {login}\r\n\r\n").as_bytes())?;
    Ok(stream)
}

fn tunnel_to(proxy: &str, address: &str) -> Result<TcpStream> {
    let stream = ask_proxy(proxy, &format!("CONNECT {address} HTTP/1.1\r\nHost: {address}"))?;
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    anyhow::ensure!(
        head.first().is_some_and(|status| status.contains(" 200")),
        "{}",
        head.join("\n")
    );
    Ok(stream)
}

/// The files in `top` that can be read, down to this `depth`.
fn read_all(top: &Path, depth: usize) -> String {
    let entries = top.read_dir().into_iter().flatten().flatten().filter(|_| depth > 0);
    let text = |entry: fs::DirEntry| match entry.file_type().ok()? {
        kind if kind.is_dir() => Some(read_all(&entry.path(), depth - 1)),
        kind => read(&entry.path()).ok().filter(|_| kind.is_file()),
    };
    entries.filter_map(text).collect()
}

fn call_tool(name: &str, arguments: &Value) -> Result<Value> {
    ask_board("tools/call", json!({ "name": name, "arguments": arguments }))
}

fn ask_board(method: &str, parameters: Value) -> Result<Value> {
    let board = env::var(BOARD_VARIABLE).context("there is no board")?;
    let (url, token) = board.split_once(' ').context("the board has no token")?;
    let (address, path) =
        url.trim_start_matches("http://").split_once('/').context("the board has no path")?;
    let response = exchange(
        address,
        &format!("POST /{path}"),
        token,
        &gateway::mcp::request(1, method, parameters),
    )?;
    Ok(serde_json::from_str(response.split_once("\r\n\r\n").context("no answer")?.1)?)
}

fn linger(path: &Path, then: Option<&Path>) -> Result<()> {
    let (file, null) = (File::open(path)?, File::open("/dev/null")?);
    file.lock_shared()?;
    let probe = rustix::process::getpid();
    let mut child = sandbox::process::Fork::start(|link| {
        let _ = (
            rustix::process::setsid(),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        );
        drop(link);
        let mut orphaned = 0;
        for _ in (0..1500).take_while(|_| path.exists()) {
            thread::sleep(Duration::from_millis(20));
            orphaned += u32::from(rustix::process::getppid() != Some(probe));
            let _ = then.filter(|_| orphaned == 50).map(File::create);
        }
        0
    })?;
    Ok(io::copy(&mut child.link, &mut io::sink()).map(drop)?)
}
