//! Finds the one secret that a turn signs in with.

use crate::{Auth, Error, Profile, Values};
use sandbox::egress::{Endpoint, HostPattern, Relay};
use std::env;

/// What a seat holds in place of a key that the gateway adds.
const STAND_IN: &str = "seatbox-holds-the-real-key";

/// Has no `Debug`, so that the secret cannot reach a message.
#[derive(Clone)]
pub struct Credential {
    pub auth: Auth,
    /// The variable or file that it came from.
    pub source: String,
    secret: String,
    url: Option<(String, Endpoint)>,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn first_set<'a>(names: &'a [String], variables: Variables) -> Option<(&'a str, String)> {
    names.iter().find_map(|name| {
        let value = variables(name)?.trim().to_owned();
        (!value.is_empty()).then_some((name.as_str(), value))
    })
}

impl Credential {
    pub fn find(profile: &Profile) -> Result<Option<Self>, Error> {
        Self::among(profile, &|name| env::var(name).ok())
    }

    /// A dummy key in `variables`, for a control run that has no gateway to add it.
    pub fn for_control(profile: &Profile, variables: Variables) -> Result<Option<Self>, Error> {
        let direct = |found: Self| Self { auth: Auth { header: None, ..found.auth }, ..found };
        Ok(Self::among(profile, variables)?.map(direct))
    }

    fn among(profile: &Profile, variables: Variables) -> Result<Option<Self>, Error> {
        let found = profile
            .auth
            .iter()
            .find_map(|auth| Some((auth, first_set(&auth.variables, variables)?)));
        found
            .map(|(auth, (name, secret))| Self::new(auth, format!("${name}"), secret, variables))
            .transpose()
    }

    /// The error for a turn that needs a credential and has none.
    pub fn missing(profile: &Profile) -> Error {
        let variables: Vec<_> =
            profile.auth.iter().filter_map(|auth| auth.variables.first().cloned()).collect();
        Error::Refused(format!("{} has no API key. Set {}", profile.name, variables.join(" or ")))
    }

    fn new(
        auth: &Auth,
        source: String,
        secret: String,
        variables: Variables,
    ) -> Result<Self, Error> {
        let url = first_set(&auth.url_variables, variables)
            .or_else(|| Some(("the profile's url", auth.url.clone()?)));
        let checked = |(name, url): (&str, String)| {
            let web = url.starts_with("http://") || url.starts_with("https://");
            let endpoint = url.parse().ok().filter(|_| web).and_then(|uri| Endpoint::of(&uri).ok());
            let bad = || {
                Error::Refused(format!(
                    "{name} is not a usable URL. Write it like https://HOST/PATH, with no password"
                ))
            };
            Ok((url, endpoint.ok_or_else(bad)?))
        };
        Ok(Self { auth: auth.clone(), source, secret, url: url.map(checked).transpose()? })
    }

    /// The hosts that signing in this way needs.
    pub fn hosts(&self) -> Vec<HostPattern> {
        let api = self.url.iter().map(|(_, endpoint)| endpoint.clone().into());
        api.chain(self.auth.hosts.iter().cloned()).collect()
    }

    /// The gateway's half of a key that stays outside the seat.
    pub fn relay(&self) -> Result<Option<Relay>, Error> {
        let Some(header) = &self.auth.header else { return Ok(None) };
        let relay =
            header.split_once(':').zip(self.url.as_ref()).and_then(|((name, value), (url, _))| {
                Relay::new(
                    url,
                    name.trim(),
                    &Values::default().with("secret", &self.secret).fill(value.trim()),
                )
            });
        let unusable = || {
            Error::Refused(format!(
                "{} cannot be sent as a header. Check it for stray characters, and the profile's `header` and `url`",
                self.source
            ))
        };
        relay.map(Some).ok_or_else(unusable)
    }

    /// Adds the seat's half. `relay_url` is where the gateway serves [`Credential::relay`].
    pub(crate) fn values(&self, values: Values, relay_url: &str) -> Values {
        match (&self.auth.header, &self.url) {
            (Some(_), _) => values.with("secret", STAND_IN).with("api_url", relay_url),
            (None, url) => values
                .with("secret", &self.secret)
                .with("api_url", url.as_ref().map_or("", |(url, _)| url)),
        }
    }

    /// `text` without the secret.
    pub fn redact(&self, text: &str) -> String {
        // Replacing a dummy of a few letters would mangle ordinary words.
        if self.secret.len() < 8 { text.into() } else { text.replace(&self.secret, "[secret]") }
    }
}
