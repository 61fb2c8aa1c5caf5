//! What a vendor CLI must do before a turn, each in a sandbox of its own with no model in reach:
//! renew its login, and unpack itself.

use super::watch::{self, Streams};
use crate::gateway::{Gateway, Services};
use crate::project::{private_directory, short_name, take_turn};
use crate::show;
use adapters::{Credential, Places, Profile, Program, Refresh, Values, Whose};
use anyhow::{Context, Result, ensure};
use sandbox::egress::{Network, Rules};
use sandbox::{Access, Exec, Ground, Plan, Policy, Site, Source, Tier, resolve};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
/// A token that was renewed this lately is as good as the vendor gives.
const FRESH: Duration = Duration::from_secs(300);
/// How long a CLI has to release its own lock once the new login is saved.
const SETTLING: Duration = Duration::from_millis(200);

/// Opens a sandbox for the CLI, with `env` beside the variables that it always has.
fn errand(
    tier: Tier,
    program: &Program,
    profile: &Profile,
    exec: Exec,
    env: &BTreeMap<String, String>,
) -> Result<(Site, Policy)> {
    let site = Site::open(Some(tier))?;
    let home = site.ground.home();
    let mut policy = Policy { cwd: home.clone(), ..Policy::new(&site.ground, exec) };
    sandbox::show_system(&mut policy, "seatbox");
    program.show_in(&mut policy, |_| true);
    let values = Values::default().with("home", home.display()).with("dir", home.display());
    let values = values.with("unpacked", unpacked_in(&site.ground).display());
    profile
        .always
        .env
        .iter()
        .chain(env)
        .for_each(|(name, value)| policy.set_env(name, values.fill(value)));
    Ok((site, policy))
}

/// The credential for a turn that may last `span`, renewed first if it would not. `trusted` is the
/// CLI, unless a seat could have changed it: it gets to see the refresh token.
pub fn credential(
    tier: Tier,
    profile: &Profile,
    whose: Whose,
    trusted: Option<&Program>,
    span: Duration,
) -> Result<Option<Credential>> {
    let Some(found) = Credential::find(profile, whose)? else { return Ok(None) };
    let Some(file) = found.token.file.clone().filter(|_| !found.token.lasts(span)) else {
        return usable(found, profile, "");
    };
    let lock_path = whose.places.state.join("locks").join(short_name(resolve(&file)?.real));
    let _lock = take_turn(&lock_path)?;
    let current = || Credential::by(&found.auth, profile, whose).ok().flatten();
    let before =
        current().with_context(|| format!("the login in {file:?} has gone. Log in again"))?;
    let renewed_path = lock_path.with_added_extension(short_name(&found.auth.provider));
    let lately = renewed_path
        .metadata()
        .and_then(|mark| mark.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|age| age < FRESH));
    let refresh = before.auth.login.as_ref().and_then(|login| login.refresh.as_ref());
    let needed = !before.token.lasts(if lately { span.min(FRESH) } else { span });
    let Some((refresh, program)) = refresh.zip(trusted).filter(|_| needed) else {
        return usable(before, profile, "");
    };

    let renewed = || current().filter(|now| !now.token.is_the_same_as(&before.token));
    let backdated = before.token.backdate().with_context(|| format!("cannot write {file:?}"))?;
    let input = Values::default().with("early", before.token.lasts(FRESH)).fill(&refresh.input);
    let refresh = &Refresh { input, ..refresh.clone() };
    let attempt = renew(tier, profile, program, refresh, &whose.setup(profile), &file, &|| {
        renewed().is_some()
    });
    drop(backdated);
    match renewed() {
        Some(renewed) => {
            fs::write(renewed_path, "\n").map_err(Into::into).and(usable(renewed, profile, ""))
        }
        None => attempt.and(usable(
            before,
            profile,
            &format!(", and {} could not renew it", profile.name),
        )),
    }
}

fn usable(credential: Credential, profile: &Profile, detail: &str) -> Result<Option<Credential>> {
    let (source, command) = (&credential.token.source, &profile.command);
    ensure!(
        credential.token.lasts(Duration::ZERO),
        "the login in {source} has expired{detail}. Run {command} once yourself, and log in if it asks"
    );
    Ok(Some(credential))
}

/// Runs the CLI on its real set-up directory, so that its own locks and renames work. It can start
/// no hook there, and reaches only the token server. What it prints may hold a secret, and is dropped.
fn renew(
    tier: Tier,
    profile: &Profile,
    program: &Program,
    refresh: &Refresh,
    setup: &Path,
    file: &Path,
    done: &dyn Fn() -> bool,
) -> Result<()> {
    let (site, mut policy) = errand(tier, program, profile, Exec::Nothing, &refresh.env)?;
    let (setup, file) = (resolve(setup)?, resolve(file)?);
    policy.show(&setup, Access::Write, "the CLI's set-up");
    policy.show(
        &sandbox::Resolved { real: file.real.with_file_name(""), ..file },
        Access::Write,
        "the login",
    );
    policy.put(
        policy.ground.home().join(&profile.setup.directory),
        Source::Link(setup.real),
        Access::Read,
        "the CLI's set-up",
    );
    policy.argv.extend(refresh.args.iter().map(Into::into));
    let mut rules = Rules { network: Network::ApiOnly, hosts: refresh.hosts.clone() };
    for (name, url) in
        refresh.url_variables.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)))
    {
        rules.hosts.push(adapters::endpoint(name, &url)?.into());
        policy.set_env(name, url);
    }
    let services = Services::open(&mut policy, rules);

    let plan = Plan::new(policy)?;
    let (mut cli, mut wiring) =
        watch::start(site, &plan, Streams::Captured(refresh.input.as_bytes()))?;
    wiring.holds_input = !refresh.input.is_empty();
    let gateway = Gateway::start(&cli.listeners, services)?;
    wiring.gateway = Some(gateway.lifeline()?);
    let saved_at = Cell::new(None);
    let settled = || {
        saved_at.set(saved_at.get().or_else(|| done().then(Instant::now)));
        saved_at.get().is_some_and(|at| at.elapsed() > SETTLING)
    };
    wiring.until = Some(&settled);
    watch::until_end(&mut cli, wiring, None, Some(PATIENCE))?;
    gateway.finish().map(drop)
}

/// Where a CLI that unpacks itself finds its code.
pub fn unpacked_in(ground: &Ground) -> PathBuf {
    ground.private.join("unpacked")
}

/// Has the CLI unpack itself, once for each build of it, and returns the directory.
pub fn unpacked(
    tier: Tier,
    places: &Places,
    profile: &Profile,
    program: &Program,
) -> Result<Option<PathBuf>> {
    if profile.unpack.is_empty() {
        return Ok(None);
    }
    let key = format!("{} {:?}/{}", program.identity(), profile.unpack, profile.name);
    let directory = places.unpacked.join(short_name(key));
    let _lock = (!directory.exists())
        .then(|| take_turn(&directory.with_added_extension("lock")))
        .transpose()?;
    if !directory.exists() {
        let draft = directory.with_added_extension("draft");
        sandbox::scratch::remove_tree(&draft)?;
        private_directory(&draft)?;
        let (site, mut policy) = errand(tier, program, profile, Exec::Any, &BTreeMap::new())?;
        policy.put(
            unpacked_in(&site.ground),
            Source::Host(draft.clone()),
            Access::Write,
            "the CLI's own code",
        );
        policy.argv.extend(profile.unpack.iter().map(Into::into));
        let (mut cli, wiring) = watch::start(site, &Plan::new(policy)?, Streams::Captured(b""))?;
        let ended = watch::until_end(&mut cli, wiring, None, Some(PATIENCE * 5))?;
        ensure!(
            ended.status == 0,
            "{} could not unpack itself:\n{}",
            profile.name,
            show::quoted(&String::from_utf8_lossy(&ended.stderr))
        );
        fs::rename(draft, &directory)?;
    }
    Ok(Some(directory))
}
