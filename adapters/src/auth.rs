//! Finds the one secret that a turn signs in with.

use crate::login::Token;
use crate::{Auth, Profile, Values};
use policy::{Endpoint, Error, HostPattern, Places, endpoint};
use std::env;
use std::path::PathBuf;

/// What a seat holds in place of a key that the gateway adds.
const STAND_IN: &str = "seatbox-holds-the-real-key";

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Whose credential is wanted.
#[derive(Clone, Copy)]
pub struct CredentialQuery<'a> {
    pub places: &'a Places,
    /// A login that seatbox keeps apart. With this, no variable or keyring is consulted.
    pub account: Option<&'a str>,
    /// For a CLI with many providers, `PROVIDER/MODEL` picks one.
    pub model: Option<&'a str>,
}

impl CredentialQuery<'_> {
    /// The directory in which the CLI keeps this login.
    pub fn setup(&self, profile: &Profile) -> PathBuf {
        match self.account {
            Some(account) => {
                self.places.account_home(&profile.name, account).join(&profile.setup.directory)
            }
            None => profile.setup.directory_in(self.places),
        }
    }
}

/// Has no `Debug`, so that the secret cannot reach a message.
#[derive(Clone)]
pub struct Credential {
    pub auth: Auth,
    pub token: Token,
    url: Option<(String, Endpoint)>,
}

fn first_set<'a>(names: &'a [String], variables: Variables) -> Option<(&'a str, String)> {
    names.iter().find_map(|name| {
        let value = variables(name)?.trim().to_owned();
        (!value.is_empty()).then_some((name.as_str(), value))
    })
}

/// The ways of signing in that fit the model.
fn candidates<'a>(profile: &'a Profile, model: Option<&'a str>) -> impl Iterator<Item = &'a Auth> {
    let provider =
        model.filter(|_| profile.many_providers).and_then(|model| Some(model.split_once('/')?.0));
    profile
        .auth
        .iter()
        .filter(move |auth| provider.is_none_or(|provider| auth.provider == provider))
}

impl Credential {
    pub fn secret(&self) -> &str {
        &self.token.secret
    }

    pub fn find(profile: &Profile, query: CredentialQuery) -> Result<Option<Self>, Error> {
        candidates(profile, query.model)
            .find_map(|auth| Self::by(auth, profile, query).transpose())
            .transpose()
    }

    /// The secret for one way of signing in, from a variable or else from the CLI's own login.
    pub fn by(
        auth: &Auth,
        profile: &Profile,
        query: CredentialQuery,
    ) -> Result<Option<Self>, Error> {
        let variables: Variables = &|name| env::var(name).ok();
        let token = match (first_set(&auth.variables, variables), &auth.login) {
            (Some((name, secret)), _) if query.account.is_none() => {
                Some(Token::from_variable(name, secret))
            }
            (_, Some(login)) => {
                let is_moved = profile.setup.moved_to().is_some();
                login.read(&query.setup(profile), is_moved, query.account.is_none())?
            }
            _ => None,
        };
        let keyless = first_set(&auth.url_variables, variables)
            .filter(|_| auth.keyless && query.account.is_none());
        let token = token.or(keyless.map(|(name, _)| Token::from_variable(name, "none".into())));
        token.map(|token| Self::new(auth, token, variables)).transpose()
    }

    /// A dummy key in `variables`, for a control run that has no gateway to add it.
    pub fn for_control(
        profile: &Profile,
        model: Option<&str>,
        variables: Variables,
    ) -> Result<Option<Self>, Error> {
        let found = candidates(profile, model)
            .find_map(|auth| Some((auth, first_set(&auth.variables, variables)?)));
        found
            .map(|(auth, (name, secret))| {
                Self::new(auth, Token::from_variable(name, secret), variables)
            })
            .transpose()
    }

    /// The error for a turn that needs a credential and has none.
    pub fn missing(profile: &Profile, query: CredentialQuery) -> Error {
        let name = &profile.name;
        let mut variables: Vec<_> = candidates(profile, query.model)
            .flat_map(|auth| &auth.variables)
            .map(String::as_str)
            .collect();
        variables.dedup();
        Error::Refused(match (query.account, query.model) {
            (_, Some(model)) if candidates(profile, query.model).next().is_none() => {
                let mut known: Vec<_> =
                    profile.auth.iter().map(|auth| auth.provider.as_str()).collect();
                known.dedup();
                format!(
                    "{name}'s profile has no provider for {model}. Use one of {}, or add an [[auth]] to the profile",
                    known.join(", ")
                )
            }
            (Some(account), _) => format!(
                "the {name} account {account} is not logged in. Run `seatbox auth login {name} --account {account}`"
            ),
            _ if variables.is_empty() => format!(
                "{name} has no login that seatbox can read. Log in with {}",
                profile.command
            ),
            _ => format!(
                "{name} has no login that seatbox can read. Log in with {} or, if it uses a keyring, set one of {}",
                profile.command,
                variables.join(", ")
            ),
        })
    }

    fn new(auth: &Auth, token: Token, variables: Variables) -> Result<Self, Error> {
        let counts = |(name, url): &(&str, String)| {
            !auth.url_only_local || endpoint(name, url).is_ok_and(|at| at.host.is_loopback())
        };
        let url = first_set(&auth.url_variables, variables)
            .filter(counts)
            .or_else(|| Some(("the profile's url", auth.url.clone()?)));
        let url = url
            .map(|(source, url)| endpoint(source, &url).map(|endpoint| (url, endpoint)))
            .transpose()?;
        if let (None, [variable, ..]) = (&url, &auth.url_variables[..]) {
            return Err(Error::Refused(format!(
                "{} needs the API's address as well. Set {variable}",
                token.source
            )));
        }
        Ok(Self { auth: auth.clone(), token, url })
    }

    /// The hosts that signing in this way needs.
    pub fn hosts(&self) -> Vec<HostPattern> {
        let api = self.url.iter().map(|(_, endpoint)| endpoint.clone().into());
        api.chain(self.auth.hosts.iter().cloned()).collect()
    }

    /// The gateway's half of a key that stays outside the seat.
    pub fn relay<R>(
        &self,
        new: impl Fn(&str, &str, &str) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        let Some(header) = &self.auth.header else { return Ok(None) };
        let relay =
            header.split_once(':').zip(self.url.as_ref()).and_then(|((name, value), (url, _))| {
                new(
                    url,
                    name.trim(),
                    &Values::default().with("secret", &self.token.secret).fill(value.trim()),
                )
            });
        let unusable = || {
            Error::Refused(format!(
                "{} cannot be sent as a header. Check it for stray characters, and the profile's `header` and `url`",
                self.token.source
            ))
        };
        relay.map(Some).ok_or_else(unusable)
    }

    /// Adds the CLI's half. `relay_url` is where the gateway serves [`Credential::relay`].
    pub(crate) fn values(&self, values: Values, relay_url: Option<&str>) -> Values {
        let values =
            self.token.fields.iter().fold(values, |values, (name, value)| values.with(name, value));
        let direct = (
            self.token.secret.as_str(),
            self.url.as_ref().map_or("", |(url, _)| url.trim_end_matches('/')),
        );
        let (secret, url) =
            relay_url.filter(|_| self.auth.header.is_some()).map_or(direct, |url| (STAND_IN, url));
        values.with("provider", &self.auth.provider).with("secret", secret).with("api_url", url)
    }
}
