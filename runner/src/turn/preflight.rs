//! What a vendor CLI must do before a turn, each in a sandbox of its own with no model in reach:
//! renew its login, and unpack itself.

use adapters::{Profile, Refresh, Values};
use anyhow::{Result, ensure};
use gateway::{Gateway, Services};
use policy::{
    Network, Places, PolicyBuilder, Program, Rules, private_directory, short_name, text,
    wait_for_lock,
};
use sandbox::watch::{self, Attendant, Stop, Streams};
use sandbox::{Access, Exec, Layout, PendingSandbox, Source, Tier, resolve};
use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
/// How long a CLI has to release its own lock once the new login is saved.
const SETTLING: Duration = Duration::from_millis(200);

/// Opens a sandbox for the CLI, with `env` beside the variables that it always has.
fn open(
    tier: Tier,
    program: &Program,
    profile: &Profile,
    exec: Exec,
    env: &BTreeMap<String, String>,
) -> Result<(PendingSandbox, PolicyBuilder)> {
    let pending = PendingSandbox::open(Some(tier))?;
    let home = pending.layout.home();
    let mut cli =
        PolicyBuilder::for_helper(&pending.layout, exec, program, &home, Default::default());
    let values = Values::default().with("home", home.display()).with("dir", home.display());
    let values = values.with("unpacked", unpacked_in(&pending.layout).display());
    cli.add("the profile", |policy| {
        profile
            .always
            .env
            .iter()
            .chain(env)
            .for_each(|(name, value)| policy.set_env(name, values.fill(value)))
    });
    Ok((pending, cli))
}

/// Runs the CLI on its real set-up directory, so that its own locks and renames work. It can start
/// no hook there, and reaches only the token server. What it prints may hold a secret, and is dropped.
pub fn renew(
    tier: Tier,
    profile: &Profile,
    program: &Program,
    refresh: &Refresh,
    setup: &Path,
    file: &Path,
    done: &dyn Fn() -> bool,
) -> Result<()> {
    tracing::info!(?file, "renewing a login");
    let (pending, mut policy) = open(tier, program, profile, Exec::Nothing, &refresh.env)?;
    let (setup, file) = (resolve(setup)?, resolve(file)?);
    let mut rules =
        Rules { network: Network::ApiOnly, hosts: refresh.hosts.clone(), ..Rules::default() };
    policy.add("the profile", |policy| {
        policy.show(&setup, Access::Write, "the CLI's set-up");
        let around = sandbox::Resolved { real: file.real.with_file_name(""), ..file };
        policy.show(&around, Access::Write, "the login");
        let in_home = policy.layout.home().join(&profile.setup.directory);
        policy.put(in_home, Source::Link(setup.real), Access::Read, "the CLI's set-up");
        for name in &refresh.url_variables {
            let Ok(url) = std::env::var(name) else { continue };
            rules.hosts.push(policy::endpoint(name, &url)?.into());
            policy.set_env(name, url);
        }
        anyhow::Ok(())
    })?;
    policy.add_arguments(&refresh.args);
    let mut services = Services::default();
    services.open(&mut policy, rules, None, false)?;

    let plan = policy.finish_helper(&pending.layout)?;
    let (mut cli, mut wiring) =
        watch::start(pending, &plan, Streams::Captured(refresh.input.as_bytes()))?;
    wiring.holds_input = !refresh.input.is_empty();
    services.attach(&mut cli);
    let mut waiting = UntilSaved { gateway: Gateway::start(services, None)?, done, saved_at: None };
    wiring.attendant = Some(&mut waiting);
    watch::until_end(&mut cli, wiring, None, Some(PATIENCE))?;
    waiting.gateway.finish().map(drop)
}

/// Ends a CLI once it has saved a new login.
struct UntilSaved<'a> {
    gateway: Gateway,
    done: &'a dyn Fn() -> bool,
    saved_at: Option<Instant>,
}

impl Attendant for UntilSaved<'_> {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.gateway.as_fd()]
    }

    fn attend(&mut self, gateway_is_gone: bool, _: bool) -> std::io::Result<Option<Stop>> {
        self.saved_at = self.saved_at.or_else(|| (self.done)().then(Instant::now));
        let is_settled = self.saved_at.is_some_and(|at| at.elapsed() > SETTLING);
        Ok(gateway_is_gone.then_some(Stop::GatewayGone).or(is_settled.then_some(Stop::Asked)))
    }
}

/// Where a CLI that unpacks itself finds its code.
pub fn unpacked_in(layout: &Layout) -> PathBuf {
    layout.private.join("unpacked")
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
        .then(|| wait_for_lock(&directory.with_added_extension("lock")))
        .transpose()?;
    if !directory.exists() {
        let draft = directory.with_added_extension("draft");
        sandbox::scratch::remove_tree(&draft)?;
        private_directory(&draft)?;
        let (pending, mut policy) = open(tier, program, profile, Exec::Any, &BTreeMap::new())?;
        let (at, code) = (unpacked_in(&pending.layout), Source::Host(draft.clone()));
        policy
            .add("the profile", |policy| policy.put(at, code, Access::Write, "the CLI's own code"));
        policy.add_arguments(&profile.unpack);
        let plan = policy.finish_helper(&pending.layout)?;
        let (mut cli, wiring) = watch::start(pending, &plan, Streams::Captured(b""))?;
        let ended = watch::until_end(&mut cli, wiring, None, Some(PATIENCE * 5))?;
        ensure!(
            ended.status == 0,
            "{} could not unpack itself:\n{}",
            profile.name,
            text::quoted(&String::from_utf8_lossy(&ended.stderr))
        );
        fs::rename(draft, &directory)?;
    }
    Ok(Some(directory))
}
