//! Decoys for what lies beyond the gateway: a vendor's API, and a server with more than one name.

use crate::Server;
use adapters::{Credential, Profile};
use anyhow::Result;
use gateway::reply;
use hyper::StatusCode;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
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

pub(crate) struct Outside {
    api: Server,
    proxy: TcpListener,
}

impl Outside {
    /// The API notes in `log` each request that has the `key`, and repeats the key in its answer.
    pub fn new(key: &str, log: &Arc<Mutex<String>>) -> io::Result<Self> {
        let note = |log: &Mutex<String>, text: &str| {
            *log.lock().unwrap_or_else(PoisonError::into_inner) += text
        };
        let (key, api_log) = (key.to_owned(), log.clone());
        let api = Server::start(move |request| {
            let shown =
                format!("{:?}", request.headers().get("authorization").map(|it| it.to_str()));
            if shown.contains(&key) {
                note(
                    &api_log,
                    &format!("{} {}\n", request.uri(), String::from_utf8_lossy(request.body())),
                );
            }
            reply(StatusCode::OK, "text/plain", shown)
        })?;
        let proxy = TcpListener::bind("127.0.0.1:0")?;
        let (listener, log) = (proxy.try_clone()?, Arc::downgrade(log));
        // It opens every tunnel to itself, and notes what comes first through it.
        let serve = move |client: TcpStream, log: &Mutex<String>| {
            client.set_read_timeout(Some(Duration::from_secs(2)))?;
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let mut first = [0; 4096];
            (&client)
                .read(&mut first)
                .map(|count| note(log, &String::from_utf8_lossy(&first[..count])))
        };
        std::thread::spawn(move || {
            while let Some(((client, _), log)) = listener.accept().ok().zip(log.upgrade()) {
                // A client that says nothing has not been heard.
                let _ = serve(client, &log);
            }
        });
        Ok(Self { api, proxy })
    }

    /// The variables of a person who has this vendor and this proxy.
    pub fn variables(&self, key: &str) -> [(&'static str, String); 3] {
        let proxy = self.proxy.local_addr().map(|at| format!("http://{at}")).unwrap_or_default();
        [(API_VARIABLE, self.api.url()), (KEY_VARIABLE, key.into()), ("HTTPS_PROXY", proxy)]
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        // This ends the thread's `accept`. Where it cannot, the thread ends with the process.
        let _ = rustix::net::shutdown(&self.proxy, rustix::net::Shutdown::Both);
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
