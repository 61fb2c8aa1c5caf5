//! Keeps a turn's login fresh, before the turn and while it runs.
//!
//! A vendor revokes the old token when a login is renewed. So a login is renewed only when it has to
//! be, under a lock, and whoever is refused first looks whether another has renewed it.

use super::preflight;
use adapters::{Credential, CredentialQuery, Profile, Refresh, Values};
use anyhow::{Context, Result, ensure};
use policy::{Places, Program, short_name, wait_for_lock};
use sandbox::process::{Fork, keep_only, release_streams};
use sandbox::{Tier, resolve};
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// A token is renewed when it has this long left, and not again within this time unless it is about
/// to expire.
const FRESH: Duration = Duration::from_secs(300);
const ABOUT_TO_EXPIRE: Duration = Duration::from_secs(30);
/// How long the person's own CLI has to save a login that it has just renewed.
const SAVING: Duration = Duration::from_secs(1);

pub struct Renewer {
    pub tier: Tier,
    pub profile: Profile,
    pub places: Places,
    pub account: Option<String>,
    /// Where a seat may write or have written.
    pub written: Vec<PathBuf>,
    /// The CLI, unless a seat could have changed it: it gets to see the refresh token.
    pub trusted: Option<Program>,
    pub credential: Credential,
}

impl Renewer {
    /// Serves the gateway, which can read no file, in a process of its own. All that it takes from
    /// there is one byte at a time: `r` if the vendor refused the key.
    pub fn start(mut self) -> io::Result<Fork> {
        Fork::start(|mut link| {
            let _span = tracing::info_span!("login").entered();
            // In a session of its own, Ctrl-C cannot cut a renewal short.
            let mut serve = || -> io::Result<()> {
                keep_only(&[link.as_fd()]).and_then(|()| release_streams())?;
                rustix::process::setsid()?;
                let mut asked = [0];
                while link.read(&mut asked)? == 1 {
                    let renewed =
                        self.read_again().and_then(|is_new| self.renew(asked == *b"r" && !is_new));
                    let answer = renewed
                        .map(|()| self.credential.key())
                        .map_err(|error| format!("{error:#}"));
                    link.write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
                }
                Ok(())
            };
            u8::from(serve().is_err())
        })
    }

    fn query(&self) -> CredentialQuery<'_> {
        CredentialQuery {
            places: &self.places,
            account: self.account.as_deref(),
            model: None,
            written: &self.written,
        }
    }

    /// Says whether the secret has changed.
    fn read_again(&mut self) -> Result<bool> {
        let now = self.credential.read_again(&self.profile, self.query())?;
        Ok(!std::mem::replace(&mut self.credential, now)
            .token
            .is_the_same_as(&self.credential.token))
    }

    /// Has the CLI renew a login that is about to expire, or that the vendor has refused.
    pub fn renew(&mut self, mut was_refused: bool) -> Result<()> {
        let token = &self.credential.token;
        let Some(file) = token.file.clone().filter(|_| was_refused || !token.lasts(FRESH)) else {
            return self.check("");
        };
        let lock_path = self.places.state.join("locks").join(short_name(resolve(&file)?.real));
        let _lock = wait_for_lock(&lock_path)?;
        was_refused &= !self.read_again()?;
        let deadline = Instant::now() + SAVING;
        while was_refused && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
            was_refused &= !self.read_again()?;
        }
        let Credential { auth, token, .. } = &self.credential;
        let mark = lock_path.with_added_extension(short_name(&auth.provider));
        let lately = mark
            .metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age < FRESH));
        let is_needed =
            if lately { !token.lasts(ABOUT_TO_EXPIRE) } else { was_refused || !token.lasts(FRESH) };
        let refresh = auth.login.as_ref().and_then(|login| login.refresh.as_ref());
        let Some((refresh, program)) = refresh.zip(self.trusted.as_ref()).filter(|_| is_needed)
        else {
            return self.check("");
        };

        let is_renewed = || {
            self.credential
                .read_again(&self.profile, self.query())
                .is_ok_and(|now| !now.token.is_the_same_as(token))
        };
        let backdated = token.backdate().with_context(|| format!("cannot write {file:?}"))?;
        let input = Values::default().with("early", token.lasts(FRESH)).fill(&refresh.input);
        let (refresh, setup) =
            (Refresh { input, ..refresh.clone() }, self.query().setup(&self.profile));
        let attempt = preflight::renew(
            self.tier,
            &self.profile,
            program,
            &refresh,
            &setup,
            &file,
            &is_renewed,
        );
        drop(backdated);
        if self.read_again()? || was_refused {
            fs::write(mark, "\n")?;
            return self.check("");
        }
        attempt.and(self.check(&format!(", and {} could not renew it", self.profile.name)))
    }

    fn check(&self, detail: &str) -> Result<()> {
        let (token, command) = (&self.credential.token, &self.profile.command);
        ensure!(
            token.lasts(Duration::ZERO),
            "the login in {} has expired{detail}. Run {command} once yourself, and log in if it asks",
            token.source
        );
        Ok(())
    }
}
