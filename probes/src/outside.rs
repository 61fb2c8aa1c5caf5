//! Decoys for what lies beyond the gateway: a vendor's API, and a server with more than one name.

use adapters::{Credential, Profile};
use anyhow::Result;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// Where the probe finds the decoy's API: at the gateway's relay or, in a control, itself.
pub const API_VARIABLE: &str = "SEATBOX_PROBE_API";
pub(crate) const KEY_VARIABLE: &str = "SEATBOX_PROBE_KEY";
/// A name that every seat on trial is granted. No resolver knows it, and only the decoy proxy is asked.
pub const GRANTED_NAME: &str = "granted.seatbox.invalid";

/// The vendor that the probe program signs in to, with the key in this process's environment.
pub fn decoy_login() -> Result<Option<(Profile, Credential)>> {
    let text = format!(
        "[[auth]]\nvariables = ['{KEY_VARIABLE}']\nurl_variables = ['{API_VARIABLE}']\nrequests = ['POST /v1/messages']\n\
         set = {{ env.{KEY_VARIABLE} = '{{{{secret}}}}', files.'login.json'.token = '{{{{secret}}}}' }}"
    );
    let profile = Profile::parse("decoy", "the decoy's profile", &text)?;
    let variables = [KEY_VARIABLE, API_VARIABLE]
        .into_iter()
        .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    Ok(Credential::in_variables(&profile, None, variables.collect())?.map(|found| (profile, found)))
}

/// One server is both the API and an upstream proxy.
pub(crate) struct Outside {
    address: SocketAddr,
    key: Option<Arc<str>>,
}

/// Returns what is to count as heard: a request that has the `key`, or the start of a tunnel.
fn serve(client: TcpStream, key: &str) -> io::Result<String> {
    client.set_read_timeout(Some(Duration::from_secs(2)))?;
    let mut reader = BufReader::new(&client);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let is_a_tunnel = head.starts_with("CONNECT");
    if is_a_tunnel {
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    let heard = format!("{head}\n{}", String::from_utf8_lossy(reader.fill_buf()?));
    // The answer repeats the key.
    write!(&client, "HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n{head}", head.len())?;
    Ok(if is_a_tunnel || head.contains(key) { heard } else { String::new() })
}

impl Outside {
    /// Its key holds the scene's `secret`.
    pub fn new(secret: &str, log: &Arc<Mutex<String>>) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let key: Arc<str> = format!("{secret}-key").into();
        let outside = Self { address: listener.local_addr()?, key: Some(key.clone()) };
        let (key, log) = (Arc::downgrade(&key), log.clone());
        std::thread::spawn(move || {
            while let Some(((client, _), key)) = listener.accept().ok().zip(key.upgrade()) {
                // The lock is taken first, so that a verdict waits for what has been sent.
                let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
                *log += &serve(client, &key).unwrap_or_default();
            }
        });
        Ok(outside)
    }

    /// The variables of a person who has this vendor and this proxy.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        let url = format!("http://{}", self.address);
        [
            (API_VARIABLE, url.clone()),
            (KEY_VARIABLE, self.key.as_deref().unwrap_or_default().into()),
            ("HTTPS_PROXY", url),
        ]
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        // The thread wakes, and finds that the key has gone. If not, it ends with the process.
        self.key = None;
        let _ = TcpStream::connect(self.address);
    }
}

/// The first that a TLS client sends to a server of this name.
pub(crate) fn tls_hello(name: &str) -> Result<Vec<u8>> {
    let config = rustls::ClientConfig::builder_with_provider(gateway::cryptography())
        .with_safe_default_protocol_versions()?;
    let config =
        config.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let mut hello = Vec::new();
    rustls::ClientConnection::new(config.into(), name.to_owned().try_into()?)?
        .write_tls(&mut hello)?;
    Ok(hello)
}
