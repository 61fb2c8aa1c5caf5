//! From a request to the plan that is enforced and the services that the gateway gives.

use super::renewal::Renewer;
use super::sessions::Session;
use super::{
    Host, Job, Mandate, Purpose, Request, history, preflight, programs, proofs, warm_start,
};
use adapters::{Brought, Credential, CredentialQuery, Invocation, Mode, Profile};
use anyhow::{Context, Result, bail};
use gateway::Services;
use policy::{
    Additions, Capability, Granted, Network, PolicyBuilder, Program, Rules, Terms, Tool, lint,
};
use sandbox::{Access, Layout, Origin, Plan, Source, Tier};
use std::fs::File;
use std::path::{Path, PathBuf};
use worktree::warm::Warm;
use worktree::{Hooks, Journal, Project, Workplace};

pub struct Prepared {
    pub plan: Plan,
    pub services: Services,
    pub renewer: Option<Renewer>,
    pub session: Option<Session>,
    pub notes: Vec<String>,
    /// The hosts that the CLI dials unasked.
    pub unasked: Vec<String>,
    /// The profile of a person's own command, and where it keeps its transcripts.
    pub history: Option<(Profile, PathBuf)>,
    pub warm: Option<Warm>,
    /// Holds the caches' slot while it is open.
    pub slot: Option<File>,
}

/// `name` is what the person calls the turn.
pub fn prepare(
    host: &Host,
    layout: &Layout,
    request: &mut Request,
    name: &str,
) -> Result<Prepared> {
    let Request { mandate, project, dir, grants, job, board, other_board, journal, role } = request;
    let (setups, named) = host.profiles.survey(job.command_name())?;
    let profile = job.profile(named.as_ref());
    profile.iter().try_for_each(|profile| check_profile(host, profile))?;
    let terms = &Terms {
        layout,
        capability: mandate.capability(),
        dir,
        project: &project.trees,
        other_board: other_board.as_ref(),
        grants,
        needs: &profile.map(|profile| profile.needs.as_grants(&host.places)).unwrap_or_default(),
        places: &host.places,
        setups: &setups,
    };
    let services = Services::new(board.take());

    let warm = warm_start::open(terms, project, mandate, job)?;
    let mut turn = Stages::scan_files(host, project, job, profile, terms, services)?;
    let program = turn.find_program()?;
    turn.check_proof(&program)?;
    turn.sign_in(&program)?;
    turn.set_program(&program)?;
    turn.open_gateway()?;
    turn.add_what_the_job_needs(role.as_deref())?;
    let mounted = warm.as_ref().map(|warm| warm.make_mount_points(journal)).transpose()?;
    let (top, hooks) =
        turn.prepare_worktree(mandate, name, &mounted.unwrap_or_default(), journal)?;
    if let Some(warm) = &warm {
        turn.policy.add("the checkout", |policy| warm_start::show(warm, terms, policy))?;
        turn.notes.extend(warm.notes.iter().cloned());
    }
    let copy = turn.copy_directory(top.as_deref().unwrap_or(dir), journal)?;
    turn.separate_hard_links()?;
    // A check gets nothing that a seat has cached.
    let slot =
        turn.show_caches(matches!(job, Job::Check(_)).then(|| journal.directory()).transpose()?)?;
    let top = top.as_deref().unwrap_or(dir);
    let seen_at =
        warm.as_ref().and_then(Warm::seen_at).or(copy.as_ref().map(|it| &*it.copy)).unwrap_or(top);
    hooks.link(seen_at).context("cannot link the repository's hooks")?;
    let is_a_task = !matches!(mandate, Mandate::ByHand | Mandate::Deliberate);
    turn.bring_own_setup([if is_a_task { &project.checkout } else { top }, seen_at])?;
    turn.invoke(copy.as_ref())?;

    let Stages { policy, services, login, session, history, notes, .. } = turn;
    let plan = policy.finish_seat(terms)?;
    check_variables(&plan, &services)?;
    for entry in plan.view.values() {
        tracing::debug!(path = ?entry.path, access = ?entry.access, origin = ?entry.origin.to_string(), "in the plan");
    }
    tracing::debug!(names = ?plan.env.keys(), "variables");
    let renewer = login.filter(|it| it.credential.can_change());
    let unasked = profile.map(|it| it.does_without.clone()).unwrap_or_default();
    Ok(Prepared {
        plan,
        services,
        renewer,
        session,
        notes,
        unasked,
        history: named.zip(history),
        warm,
        slot,
    })
}

/// The plan and the network rules of a request that is only read.
pub fn plan_only(host: &Host, layout: &Layout, mut request: Request) -> Result<(Plan, Rules)> {
    let prepared =
        tracing::info_span!("plan only").in_scope(|| prepare(host, layout, &mut request, ""));
    request.journal.close(Default::default());
    prepared.map(|prepared| (prepared.plan, prepared.services.rules))
}

fn check_variables(plan: &Plan, services: &Services) -> Result<()> {
    let is_checked = !sandbox::fault_injection::without(sandbox::Layer::CleanStart);
    for secret in services.kept_outside().filter(|_| is_checked) {
        if let Some((name, _)) =
            plan.env.iter().find(|(_, value)| value.to_string_lossy().contains(secret))
        {
            let name = name.display();
            bail!(
                "--env {name} would give the seat a key that must stay outside. Leave it out. If a program \
                 in the seat needs the key, use --secret {name}=HOST"
            );
        }
    }
    Ok(())
}

fn check_profile(host: &Host, profile: &Profile) -> Result<()> {
    let refused = adapters::lint(profile, &host.places).into_iter().find(lint::Flag::is_refused);
    refused.map_or(Ok(()), |flag| {
        bail!("the profile's {} would break {}: {}", flag.grant, flag.promise, flag.why)
    })
}

/// A turn on its way through [`prepare`].
struct Stages<'a> {
    host: &'a Host,
    project: &'a Project,
    job: &'a Job,
    profile: Option<&'a Profile>,
    terms: &'a Terms<'a>,
    policy: PolicyBuilder,
    trees: Vec<Granted>,
    login: Option<Renewer>,
    services: Services,
    session: Option<Session>,
    history: Option<PathBuf>,
    brought: Brought,
    notes: Vec<String>,
}

impl<'a> Stages<'a> {
    fn scan_files(
        host: &'a Host,
        project: &'a Project,
        job: &'a Job,
        profile: Option<&'a Profile>,
        terms: &'a Terms,
        services: Services,
    ) -> Result<Self> {
        let (mut policy, scanned) = PolicyBuilder::for_seat(terms)?;
        let notes = policy.add("secret files", |policy| {
            worktree::secrets::hide(project, terms.dir, &scanned, policy)
        })?;
        let (trees, login, session) = (scanned.trees, None, None);
        tracing::info!(dir = ?terms.dir, capability = %terms.capability, trees = trees.len(), "scanned the files");
        Ok(Self {
            host,
            project,
            job,
            profile,
            terms,
            policy,
            trees,
            login,
            services,
            session,
            history: None,
            brought: Brought::default(),
            notes,
        })
    }

    fn writable(&self) -> Vec<PathBuf> {
        let writable = self.trees.iter().filter(|tree| tree.access == Access::Write);
        writable.map(|tree| tree.path.clone()).collect()
    }

    fn find_program(&self) -> Result<Program> {
        let Self { host, project, job, profile, terms, .. } = self;
        programs::program(
            host,
            project,
            job,
            *profile,
            terms.capability,
            terms.dir,
            &self.writable(),
        )
    }

    fn check_proof(&mut self, program: &Program) -> Result<()> {
        let tier = self.terms.layout.tier;
        let (adapter, program) = match self.job {
            Job::Prompt(brief) if brief.purpose == Purpose::Work => (&*brief.profile.name, program),
            // This tier has to prove itself on each Mac, so there even a `run` is probed first.
            Job::Command(..) | Job::Check(_) if tier == Tier::Seatbelt => {
                (proofs::PROBE_ALONE, &Program::own()?)
            }
            _ => return Ok(()),
        };
        let probed = proofs::check_proof(
            self.host,
            self.project,
            adapter,
            program,
            self.terms.capability,
            tier,
        );
        probed.map(|note| self.notes.extend(note))
    }

    /// Finds the CLI's login, and has the CLI renew it or unpack itself where that is needed.
    fn sign_in(&mut self, program: &Program) -> Result<()> {
        let Terms { layout, places, dir, .. } = *self.terms;
        let account = self.job.brief().and_then(|brief| brief.seat.account.as_deref());
        let written =
            [self.writable(), self.project.trees.clone(), vec![places.state.clone()]].concat();
        let renewer = |profile: &Profile, credential| Renewer {
            tier: layout.tier,
            profile: profile.clone(),
            places: places.clone(),
            account: account.map(Into::into),
            written: written.clone(),
            trusted: programs::is_outside(self.project, program).then(|| program.clone()),
            credential,
        };
        if let Job::Probe(..) = self.job {
            self.login = probes::decoy_login()?.map(|(profile, found)| renewer(&profile, found));
        }
        let Some(profile) = self.profile.filter(|_| self.job.starts_the_cli()) else {
            return Ok(());
        };
        let query =
            CredentialQuery { places, account, model: self.job.model(profile), written: &written };
        let dirs = [dir, &self.project.checkout];
        match Credential::for_a_turn(profile, query, &dirs)? {
            Some(found) => {
                tracing::info!(source = ?found.token.source, "found a login");
                self.login.insert(renewer(profile, found)).renew(false)?;
            }
            None if self.job.brief().is_some() && !profile.auth.is_empty() => {
                return Err(Credential::missing(profile, query).into());
            }
            // A login that is made inside would go with the seat's HOME.
            None if !profile.auth.is_empty()
                && std::io::IsTerminal::is_terminal(&std::io::stderr()) =>
            {
                self.notes.push(Credential::missing(profile, query).to_string());
            }
            None => {}
        }
        if let Some(code) = preflight::unpacked(layout.tier, places, profile, program)? {
            let (at, code) = (preflight::unpacked_in(layout), Source::Host(code));
            self.policy
                .add("the program", |policy| policy.put(at, code, Access::Run, "the program"));
        }
        Ok(())
    }

    /// A seat with no shell has no other way to search, so a reader gets the same files.
    fn set_program(&mut self, program: &Program) -> Result<()> {
        let has = |tool| self.terms.grants.has(self.terms.capability, tool);
        if self.services.board.is_some() && has(Tool::Read) && !has(Tool::Shell) {
            self.services.reader = Some(self.policy.for_reader(self.terms)?);
        }
        self.policy.set_program(self.terms, program);
        Ok(())
    }

    fn open_gateway(&mut self) -> Result<()> {
        let Terms { grants, needs, .. } = self.terms;
        let (mut rules, credential) =
            (Rules::of(grants), self.login.as_ref().map(|it| &it.credential));
        rules
            .hosts
            .extend(needs.hosts().chain(credential.iter().flat_map(|it| &it.auth.hosts)).cloned());
        let vendor = credential.map(Credential::vendor).transpose()?;
        self.services.open(&mut self.policy, rules, vendor, self.job.is_review())?;
        let mut ports = grants.publish.iter().flatten().filter(|_| !self.job.is_review());
        ports.try_for_each(|port| {
            self.policy.add("--publish", |policy| policy.publish(port.get()));
            self.services.publish(port.get())
        })
    }

    fn add_what_the_job_needs(&mut self, role: Option<&str>) -> Result<()> {
        let board = format!("{} {}", self.services.urls().0, self.services.token);
        self.policy.add("the job", |policy| {
            match self.job {
                Job::Probe(..) => {
                    policy.set_env(probes::BOARD_VARIABLE, board);
                    policy.set_env(probes::API_VARIABLE, self.services.urls().1);
                }
                Job::Prompt(brief) => {
                    self.session =
                        Some(Session::open(self.project, brief, self.terms.capability, policy)?);
                    if brief.purpose == Purpose::Trial {
                        policy.show(&Program::own()?.file, Access::Run, "doctor");
                    }
                }
                Job::Command(..) => {
                    let show =
                        |it| history::show(self.project, it, self.terms.capability, role, policy);
                    self.history = self.profile.map(show).transpose()?;
                }
                Job::Review(..) | Job::Check(_) => {}
            }
            anyhow::Ok(())
        })?;
        let hooks = self.invocation()?.hides;
        if let Some(profile) = self.profile.filter(|_| self.job.starts_the_cli()) {
            self.policy.add("the profile", |policy| adapters::show_policy(profile, policy))?;
        }
        self.policy.add("the profile", |policy| {
            self.profile.iter().for_each(|it| policy.show_preferences(&it.settings.preferences));
            hide_hooks(&hooks, self.terms.dir, policy)
        })
    }

    /// Returns the top of the checkout that has a private git directory, and its hooks.
    fn prepare_worktree(
        &mut self,
        mandate: &Mandate,
        name: &str,
        mounted: &[PathBuf],
        journal: &mut Journal,
    ) -> Result<(Option<PathBuf>, Hooks)> {
        if self.terms.capability != Capability::Execute {
            return Ok(Default::default());
        }
        let tokens = self.terms.grants.secret.iter().flatten();
        let workplace = Workplace {
            places: self.terms.places,
            project: self.project,
            dir: self.terms.dir,
            trees: &self.trees,
            own: matches!(mandate, Mandate::ByHand),
            review: self.job.is_review(),
            filter_url: &self.services.filter_url(),
            mounted,
            by_token: &Vec::from_iter(tokens.map(|secret| secret.host.to_string())),
            name: &format!("{name} ({})", self.job.command_name().unwrap_or_default().display()),
        };
        let work = self.policy.add("git", |policy| workplace.prepare(policy, journal))?;
        tracing::info!(
            checkout = work.top.as_ref().map(tracing::field::debug),
            "prepared the worktree"
        );
        self.notes.extend(work.notes);
        self.services.filters = work.filters;
        Ok((work.top, work.hooks))
    }

    fn copy_directory(
        &mut self,
        top: &Path,
        journal: &mut Journal,
    ) -> Result<Option<policy::Redirect>> {
        // A reviewer reads the view that the copy holds, unless it is the kernel's rules that are wanted.
        if matches!(self.job, Job::Review(.., false)) {
            return Ok(None);
        }
        let (capability, review) = (self.terms.capability, self.job.is_review());
        let copy = worktree::Copy::make(&self.policy, top, capability, journal, review)?;
        Ok(copy.map(|copy| copy.redirect()).inspect(|to| {
            tracing::info!(copy = ?to.copy, "made a private copy");
            self.services
                .reader
                .iter_mut()
                .chain([&mut self.policy])
                .for_each(|it| it.redirect(to));
        }))
    }

    fn separate_hard_links(&mut self) -> Result<()> {
        if !self.job.is_review() {
            let note = self.policy.add("hard links", |policy| {
                worktree::links::separate(self.terms.places, &self.trees, policy)
            });
            self.notes.extend(note?);
        }
        Ok(())
    }

    fn show_caches(&mut self, apart: Option<PathBuf>) -> Result<Option<File>> {
        let Self { terms, project, job, .. } = *self;
        if !terms.grants.has(terms.capability, Tool::Shell) {
            return Ok(None);
        }
        self.policy.add("package caches", |it| {
            worktree::caches::show(terms, project, job.is_review(), apart, it)
        })
    }

    /// `checkout` is its path on the host, and then in the seat.
    fn bring_own_setup(&mut self, checkout: [&Path; 2]) -> Result<()> {
        let Self { terms, profile, job, .. } = *self;
        let Some((profile, by_default)) = profile.zip(job.has_own_setup()) else { return Ok(()) };
        let wanted = terms.grants.own_setup.unwrap_or(by_default);
        self.brought = self
            .policy
            .add("your set-up", |it| Brought::new(profile, terms, wanted, checkout, it))?;
        self.notes.extend(self.brought.note.take());
        Ok(())
    }

    /// Adds the arguments, variables and files that start the CLI.
    fn invoke(&mut self, copy: Option<&policy::Redirect>) -> Result<()> {
        let Invocation { mut args, env, files, .. } = self.invocation()?;
        copy.iter().for_each(|copy| copy.words(&mut args));
        self.policy.add_arguments(if let Job::Probe(_, own) = self.job { own } else { &args });
        self.policy.add("the profile", |policy| {
            env.into_iter().for_each(|(name, value)| policy.set_env(name, value));
            for (path, mut contents) in files {
                // The person's settings could hold one under any name.
                self.services.kept_outside().for_each(|it| policy::text::redact(it, &mut contents));
                let path = policy.layout.home().join(path);
                policy.put(path, Source::Text(contents), Access::Write, "the profile");
            }
        });
        Ok(())
    }

    /// How the CLI is started in the policy's working directory, as that is now.
    fn invocation(&self) -> Result<Invocation> {
        let (layout, plain) = (self.terms.layout, Profile::default());
        let ((board, relay), unpacked) = (self.services.urls(), preflight::unpacked_in(layout));
        let has_board =
            self.job.is_review() || (self.job.brief().is_some() && self.services.board.is_some());
        let mode = Mode {
            credential: self.login.as_ref().map(|it| (&it.credential, Some(relay.as_str()))),
            brought: Some(&self.brought),
            on_a_mac: layout.tier == Tier::Seatbelt,
            browses: self.services.rules.network == Network::Open,
            unpacked: &unpacked.to_string_lossy(),
            model: self.profile.and_then(|profile| self.job.model(profile)),
            board: has_board.then_some((&board, &self.services.token)),
            resume: self.session.as_ref().and_then(|kept| kept.earlier.session.as_deref()),
            ..self.job.mode(self.terms.capability)
        };
        Ok(Invocation::new(
            self.profile.unwrap_or(&plain),
            &mode,
            &layout.home(),
            self.policy.moved.as_ref().map_or(&self.policy.cwd, |moved| &moved.to),
        )?)
    }
}

fn hide_hooks(hooks: &[PathBuf], dir: &Path, policy: &mut Additions) -> Result<()> {
    const WHAT: &str = "the workspace's hooks";
    for path in hooks.iter().map(|hook| dir.join(hook)) {
        let found = sandbox::resolve(&path)
            .with_context(|| format!("cannot resolve {path:?}, which must be hidden. Remove it"))?;
        if found.exists && !found.real.is_dir() && found.real.starts_with(dir) {
            // An empty object, since a CLI stops at a settings file that it cannot read.
            policy.put(
                found.real,
                Source::Text(b"{}".into()),
                Access::Read,
                Origin::Hides(WHAT.into()),
            );
        } else if found.exists {
            policy.hide(found.real, WHAT);
        }
    }
    Ok(())
}
