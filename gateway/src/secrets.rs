//! Makes the stand-ins of `--secret` real, in the headers that carry a login.

use crate::client::Origin;
use crate::mask::Mask;
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use policy::{PolicyBuilder, SecretGrant, names_a_secret, text};
use sandbox::{Access, Exec, Source};

pub struct Secret {
    grant: SecretGrant,
    stand_in: String,
    pub value: String,
}

impl Secret {
    /// Reads the variable, unless the turn is `only_planned`.
    pub fn read(grant: &SecretGrant, only_planned: bool) -> Result<Self> {
        let name = &grant.name;
        let value = std::env::var(name).ok().map(|value| value.trim().to_owned());
        let value =
            if only_planned { Some("not read".into()) } else { value.filter(|it| !it.is_empty()) };
        let value = value.with_context(|| {
            format!("--secret names ${name}, which is not set. Export it first")
        })?;
        ensure!(
            value.len() >= text::SHORTEST_SECRET && HeaderValue::from_str(&value).is_ok(),
            "${name} cannot be kept as a secret. It must be one line of {} characters or more",
            text::SHORTEST_SECRET
        );
        let stand_in = policy::stand_in(&value, &format!("seatbox-{name}-stand-in"));
        Ok(Self { grant: grant.clone(), stand_in, value })
    }
}

/// Gives the seat each stand-in: in its variable, and as git's password for its host.
pub fn hand_out(secrets: &[Secret], policy: &mut PolicyBuilder) {
    let mut git = String::new();
    policy.add("--secret", |policy| {
        for Secret { grant: SecretGrant { name, host, .. }, stand_in, .. } in secrets {
            policy.set_env(name, stand_in);
            let answer =
                format!("!f() {{ echo username=x-access-token; echo password={stand_in}; }}; f");
            for scheme in ["https", "http"] {
                git += &format!("[credential \"{scheme}://{host}\"]\nhelper = \"{answer}\"\n");
            }
        }
        if !git.is_empty() && policy.exec == Exec::Any {
            let file = policy.layout.home().join(".config/git/config");
            policy.put(file, Source::Text(git.into()), Access::Write, "--secret");
        }
    });
}

/// Returns the mask for the reply. Other headers are left alone, since a server may show or store them.
pub fn make_real(secrets: &[Secret], origin: &Origin, headers: &mut HeaderMap) -> Mask {
    let mut mask = Mask::default();
    for Secret { grant, stand_in, value: secret } in secrets {
        if !grant.host.matches(&origin.endpoint) {
            continue;
        }
        mask.add(secret);
        let goes = grant.goes_to(&origin.endpoint, origin.is_tls);
        for (_, value) in
            headers.iter_mut().filter(|(name, _)| goes && names_a_secret(name.as_str()))
        {
            let Ok(text) = value.to_str() else { continue };
            let basic =
                text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
            let login =
                basic.and_then(|(_, it)| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
            let real = match login.filter(|login| login.contains(stand_in)) {
                Some(login) => {
                    let encoded = BASE64_STANDARD.encode(login.replacen(stand_in, secret, 1));
                    mask.add(encoded.trim_end_matches('='));
                    format!("Basic {encoded}")
                }
                None => text.replacen(stand_in, secret, 1),
            };
            *value = real.parse().expect("both were fit for a header");
        }
    }
    mask
}
