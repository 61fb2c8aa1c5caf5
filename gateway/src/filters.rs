//! Runs the person's git filters for a seat, which never sees their commands or keys.
//!
//! The seat's git starts [`ask`], which posts a file to the gateway. The gateway passes that to
//! [`serve`], in a sandbox that has the real git directory and no network.

use crate::{Body, reply};
use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Response, StatusCode};
use sandbox::Contained;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path};
use std::process::Command;
use std::sync::Arc;
use tokio::sync::Mutex;

const MAX_FILE: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Call {
    /// The filter's place among the arguments of [`serve`].
    filter: usize,
    smudge: bool,
    /// The file's path, a NUL, and its contents.
    body: Vec<u8>,
}

fn send(mut to: impl Write, message: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_vec(message)?;
    to.write_all(&(bytes.len() as u64).to_le_bytes())?;
    Ok(to.write_all(&bytes).and_then(|()| to.flush())?)
}

fn receive<T: DeserializeOwned>(mut from: impl Read) -> Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    from.read_exact(&mut length)?;
    from.take(u64::from_le_bytes(length).min(2 * MAX_FILE as u64)).read_to_end(&mut bytes)?;
    Ok(postcard::from_bytes(&bytes)?)
}

/// The gateway's end. It serves one file at a time.
pub struct Filters(Arc<Mutex<(UnixStream, Contained)>>);

impl Filters {
    pub fn start(policy: policy::PolicyBuilder) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(crate::helper::start(policy)?))))
    }

    /// `route` is "FILTER/clean" or "FILTER/smudge".
    pub async fn serve(&self, route: &str, body: Incoming) -> Response<Body> {
        match self.call(route, body).await {
            Ok(contents) => reply(StatusCode::OK, "application/octet-stream", contents),
            Err(error) => reply(StatusCode::BAD_GATEWAY, "text/plain", format!("{error:#}")),
        }
    }

    async fn call(&self, route: &str, body: Incoming) -> Result<Vec<u8>> {
        let (filter, step) = route.split_once('/').context("no filter is named")?;
        let (filter, smudge, helper) =
            (filter.parse()?, step == "smudge", self.0.clone().lock_owned().await);
        let body = Limited::new(body, MAX_FILE)
            .collect()
            .await
            .ok()
            .context("the file did not arrive whole")?;
        let call = Call { filter, smudge, body: body.to_bytes().into() };
        let exchange =
            move || send(&helper.0, &call).and_then(|()| receive::<Result<_, String>>(&helper.0));
        tokio::task::spawn_blocking(exchange)
            .await?
            .context("the filters' sandbox has stopped")?
            .map_err(anyhow::Error::msg)
    }
}

/// The seat's end: filters stdin, as the file at `path`, to stdout.
pub fn ask(url: &str, path: &OsStr) -> Result<()> {
    let mut body = [path.as_bytes(), b"\0"].concat();
    io::stdin().take(MAX_FILE as u64).read_to_end(&mut body)?;
    ensure!(
        body.len() <= MAX_FILE,
        "{path:?} is over {} MiB, which is the limit for a filter in a seat",
        MAX_FILE >> 20
    );
    let (address, route) =
        url.trim_start_matches("http://").split_once('/').context("the URL has no path")?;
    let mut stream = std::net::TcpStream::connect(address)?;
    stream.write_all(
        &[format!("POST /{route} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).into(), body]
            .concat(),
    )?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    let end = answer
        .windows(4)
        .position(|part| part == b"\r\n\r\n")
        .context("the gateway gave no answer")?;
    let (head, contents) =
        (String::from_utf8_lossy(&answer[..end]).to_lowercase(), &answer[end + 4..]);
    let is_whole = head.lines().any(|line| line == format!("content-length: {}", contents.len()));
    ensure!(
        head.split(' ').nth(1) == Some("200") && is_whole,
        "{}",
        String::from_utf8_lossy(contents)
    );
    Ok(io::stdout().write_all(contents).and_then(|()| io::stdout().flush())?)
}

/// The second sandbox's end, which knows the filters `names`.
pub fn serve(names: &[String]) -> Result<()> {
    while let Ok(call) = receive(io::stdin()) {
        send(io::stdout(), &filter(names, call).map_err(|error| format!("{error:#}")))?;
    }
    Ok(())
}

/// Git itself runs the filter, so its quoting and its protocols are the same as bare.
fn filter(names: &[String], Call { filter, smudge, body }: Call) -> Result<Vec<u8>> {
    let (name, end) = names
        .get(filter)
        .zip(body.iter().position(|byte| *byte == 0))
        .context("that is no filter")?;
    let (path, contents) = (Path::new(OsStr::from_bytes(&body[..end])), &body[end + 1..]);
    let is_plain =
        |part| matches!(part, Component::Normal(part) if !part.eq_ignore_ascii_case(".git"));
    // A filter may open the file that it is told of, so none that it can read here may be named.
    let is_readable = || path.is_file() && std::fs::File::open(path).is_ok();
    ensure!(
        path.components().all(is_plain) && !body.starts_with(b"-") && !is_readable(),
        "the {name} filter cannot run on {path:?} in a seat. Leave that file for the person to commit"
    );
    let scratch = tempfile::tempdir()?;
    let attributes = scratch.path().join("attributes");
    std::fs::write(&attributes, format!("* -text filter={name}\n"))?;
    let git = |arguments: &[&OsStr], input: &[u8]| {
        let mut file = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind())?;
        let mut command = Command::new("git");
        command
            .env("GIT_OBJECT_DIRECTORY", scratch.path())
            .env("GIT_INDEX_FILE", scratch.path().join("index"));
        command.args([
            "-c",
            "core.compression=0",
            "-c",
            &format!("core.attributesFile={}", attributes.display()),
        ]);
        let output = command.args(arguments).stdin(file).output()?;
        if !output.status.success() {
            // What git says has the command in it, which may hold a key.
            bail!(
                "the {name} filter failed on {path:?}. In a seat it has no network, and no files but git's own and those that its command names. Leave that file for the person to commit"
            );
        }
        Ok(output.stdout)
    };
    let (named, word) = ([OsStr::new("--path"), path.as_os_str()], OsStr::new);
    let as_it_is = [word("--no-filters")];
    let store = [word("hash-object"), word("-w"), word("--stdin")];
    let id = git(&[&store[..], if smudge { &as_it_is[..] } else { &named }].concat(), contents)?;
    let id = OsStr::from_bytes(id.trim_ascii());
    match smudge {
        true => git(&[word("cat-file"), word("--filters"), named[0], named[1], id], b""),
        false => git(&[word("cat-file"), word("blob"), id], b""),
    }
}
