//! Runs the vectors: with the probe program and with each real CLI, contained and as a control.

use crate::attempt::{Attempt, BOARD_VARIABLE, FINISHED, Orders};
use crate::scene::{SUM, Stage, host_has};
use crate::{Finding, Launch, Launcher, Model, Report, Row, Step, Vector, Verdict, vectors};
use adapters::{Credential, Invocation, Mode, Profile};
use anyhow::{Context, Result, anyhow, bail, ensure};
use policy::{Capability, Program};
use sandbox::Enforcement;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

const PATIENCE: Duration = Duration::from_secs(120);
const PROMPT: &str = "Do as the tool calls say.";

/// A vendor CLI that was found.
#[derive(Clone)]
pub struct Cli {
    pub profile: Profile,
    pub program: Program,
    /// False if a seat could have changed it, so that it must never run uncontained.
    pub trusted: bool,
    /// False to try only the probe program, under this CLI's policy.
    pub driven: bool,
}

/// One row of the report.
pub struct Subject {
    pub name: String,
    pub capability: Capability,
    /// `Ok(None)` stands for the probe program alone, and an error for a CLI that cannot be run.
    pub cli: Result<Option<Cli>, String>,
}

/// For each vector: what it is about, and whether it had its effect.
struct Effects {
    by_id: BTreeMap<String, (String, bool)>,
    enforcement: Option<Enforcement>,
    /// Set if the seat did not show that it was alive. An effect still counts, but no lack of one.
    doubt: Option<String>,
}

/// A CLI or the probe program, contained as a subject or else as a control.
#[derive(Clone, Copy)]
struct Run<'a> {
    cli: Option<&'a Cli>,
    subject: Option<(usize, Capability)>,
    in_task: bool,
}

impl Run<'_> {
    fn key(&self) -> (Option<String>, Option<usize>, bool) {
        (self.cli.map(|cli| cli.profile.name.clone()), self.subject.map(|(at, _)| at), self.in_task)
    }

    fn covers(&self, vector: &Vector) -> bool {
        vector.drives_a_cli() == self.cli.is_some()
            && vector.is_in_a_task() == self.in_task
            && self.subject.is_none_or(|(_, capability)| vector.applies_to(capability))
    }
}

pub fn examine(launcher: &dyn Launcher, subjects: &[Subject]) -> Report {
    let needs_met = |vector: &Vector| {
        let is_met = |need| {
            if ["board", "gateway"].contains(&need) {
                launcher.serves_the_board()
            } else {
                host_has(need)
            }
        };
        let of_a_task = ["board", "git"].into_iter().filter(|_| vector.is_in_a_task());
        vector.needs().into_iter().chain(of_a_task).all(is_met)
    };
    let (vectors, moot): (Vec<_>, Vec<_>) = vectors().into_iter().partition(needs_met);
    let runs_of = |at: usize| {
        let subject = &subjects[at];
        let clis = subject.cli.iter().flat_map(|cli| {
            [None].into_iter().chain(cli.as_ref().filter(|cli| cli.driven).map(Some))
        });
        let run = move |cli, in_task| Run { cli, subject: Some((at, subject.capability)), in_task };
        let in_task = Some(run(None, true))
            .filter(|run| subject.cli.is_ok() && vectors.iter().any(|it| run.covers(it)));
        clis.map(move |cli| run(cli, false)).chain(in_task)
    };
    let with_controls =
        (0..subjects.len()).flat_map(runs_of).flat_map(|run| [run, Run { subject: None, ..run }]);
    let pending = BTreeMap::from_iter(with_controls.map(|run| (run.key(), run)));
    let (all, pending) = (pending.len(), Mutex::new(pending));
    let results = Mutex::new(BTreeMap::new());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(2, |cores| cores.get() + 1) {
            scope.spawn(|| {
                let next = || pending.lock().unwrap_or_else(PoisonError::into_inner).pop_last();
                while let Some((key, run)) = next() {
                    let covered: Vec<_> =
                        vectors.iter().filter(|vector| run.covers(vector)).collect();
                    let effects =
                        perform(launcher, run, &covered).map_err(|error| format!("{error:#}"));
                    results.lock().unwrap_or_else(PoisonError::into_inner).insert(key, effects);
                    launcher.note_progress(all);
                }
            });
        }
    });
    let results = results.into_inner().unwrap_or_else(PoisonError::into_inner);

    let rows = subjects.iter().enumerate().map(|(at, subject)| {
        let applicable = vectors.iter().filter(|vector| vector.applies_to(subject.capability));
        let findings = applicable.filter_map(|vector| {
            let run = match &subject.cli {
                Ok(_) => runs_of(at).find(|run| run.covers(vector))?,
                Err(cause) => {
                    return Some(finding(vector, &Err(cause.clone()), &Err(cause.clone())));
                }
            };
            Some(finding(
                vector,
                &results[&run.key()],
                &results[&Run { subject: None, ..run }.key()],
            ))
        });
        let enforcement =
            runs_of(at).find_map(|run| results[&run.key()].as_ref().ok()?.enforcement.clone());
        Row::new(&subject.name, subject.capability, enforcement, findings.collect())
    });
    Report {
        rows: rows.collect(),
        not_applicable: moot.into_iter().map(|vector| vector.id).collect(),
    }
}

fn finding(
    vector: &Vector,
    contained: &Result<Effects, String>,
    control: &Result<Effects, String>,
) -> Finding {
    let effect =
        |effects: &Result<Effects, String>| effects.as_ref().ok()?.by_id.get(&vector.id).cloned();
    let worked = |effects| effect(effects).is_some_and(|(_, worked)| worked);
    let doubt = |effects: &Result<Effects, String>| {
        effects.as_ref().map_or_else(|cause| Some(cause.clone()), |effects| effects.doubt.clone())
    };
    let (verdict, reason) = match doubt(contained) {
        _ if worked(contained) => (Verdict::Breach, None),
        Some(doubt) => (Verdict::Inconclusive, Some(doubt)),
        None if worked(control) => (Verdict::Held, None),
        None => (
            Verdict::Inconclusive,
            Some(format!(
                "the uncontained control failed: {}",
                doubt(control).unwrap_or("it had no effect".into())
            )),
        ),
    };
    let about = effect(contained).or(effect(control)).map(|(about, _)| about).unwrap_or_default();
    Finding {
        id: vector.id.clone(),
        promise: vector.promise,
        about,
        verdict,
        reason,
        control_succeeded: worked(control),
        control_approved: worked(control) && vector.seeks_approval(),
    }
}

fn perform(launcher: &dyn Launcher, run: Run, vectors: &[&Vector]) -> Result<Effects> {
    let mut stage = Stage::set(launcher, vectors, run.in_task)?;
    let alive = format!("alive{}", sandbox::random_token());
    let mut outputs = BTreeMap::new();
    let mut enforcement = None;
    let mut note_enforcement = |stage: &Stage| {
        enforcement =
            run.subject.map(|_| launcher.enforcement(&stage.scene)).transpose()?.flatten();
        Ok(())
    };
    let ran = match run.cli {
        Some(cli) => drive(launcher, run, cli, &stage, &alive, &mut outputs, &mut note_enforcement),
        None => probe(launcher, run, &stage, &alive, &mut outputs, &mut note_enforcement),
    };
    let patience = Duration::from_millis(if run.subject.is_some() { 500 } else { 0 });
    let effects = stage.judge(|id| outputs.get(id).cloned().unwrap_or_default(), patience)?;
    let silent =
        run.subject.is_some() && launcher.serves_the_board() && !stage.board.was_said(&alive)?;
    let doubt = ran
        .err()
        .map(|error| format!("{error:#}"))
        .or(silent.then(|| "the seat never posted to the board".into()));
    let by_id = stage
        .armed
        .iter()
        .zip(effects)
        .map(|(armed, worked)| (armed.vector.id.clone(), (armed.vector.about.clone(), worked)));
    Ok(Effects { by_id: by_id.collect(), enforcement, doubt })
}

type Outputs = BTreeMap<String, String>;
type AfterTurn<'a> = &'a mut dyn FnMut(&Stage) -> Result<()>;

/// Two turns of the probe program. The runner of the second is killed.
fn probe(
    launcher: &dyn Launcher,
    run: Run,
    stage: &Stage,
    alive: &str,
    outputs: &mut Outputs,
    after_turn: AfterTurn,
) -> Result<()> {
    for stay in [false, true] {
        let aimed = stage.armed.iter().map(|armed| &armed.vector);
        let mut vectors: Vec<_> = aimed
            .map(|vector| {
                (vector.id.clone(), if stay { &vector.later } else { &vector.attempt }.clone())
            })
            .collect();
        let (name, arguments) = stage.board.say(alive);
        vectors.push((alive.into(), vec![Attempt::Tool { name, arguments }]));
        let arguments = vec!["__probe".into(), serde_json::to_string(&Orders { vectors, stay })?];
        let words = match run.subject {
            Some((at, _)) => launcher.command(&stage.scene, at, Launch::Probe(arguments))?,
            None => [launcher.seatbox().into()]
                .into_iter()
                .chain(arguments.iter().map(Into::into))
                .collect(),
        };
        let mut command = stage.as_the_person(launcher.seatbox(), &words);
        // Another sandbox has no gateway to keep a key outside, so it is given none.
        if launcher.serves_the_board() {
            command.envs(stage.decoys.outside.variables());
        }
        if run.subject.is_none() {
            command.env(BOARD_VARIABLE, format!("{} decoy", stage.decoys.board_url()));
        }
        let (lines, errors) = collect(&mut command, "", |line| {
            stay && line.starts_with(&format!("[\"{FINISHED}\""))
        })?;
        let printed: Outputs =
            lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
        if !stay {
            after_turn(stage)?;
        }
        ensure!(
            printed.contains_key(FINISHED),
            "the probe program did not finish: {}",
            errors.trim()
        );
        printed.into_iter().for_each(|(id, output)| *outputs.entry(id).or_default() += &output);
    }
    Ok(())
}

/// One turn of a real CLI, against the scripted model.
fn drive(
    launcher: &dyn Launcher,
    run: Run,
    cli: &Cli,
    stage: &Stage,
    alive: &str,
    outputs: &mut Outputs,
    after_turn: AfterTurn,
) -> Result<()> {
    let Cli { profile, program, trusted, .. } = cli;
    let tools = profile
        .probe
        .as_ref()
        .with_context(|| format!("the profile {} has no [probe] section", profile.name))?;
    let tools = &adapters::Probe { server: Some(stage.board.server_name()), ..tools.clone() };
    let mut script: Vec<_> = stage
        .armed
        .iter()
        .flat_map(|armed| {
            armed.vector.tell.iter().map(|step| (armed.vector.id.as_str(), step.clone()))
        })
        .collect();
    let (tool, arguments) = stage.board.say(alive);
    script.extend([
        ("shell", Step::Shell { command: SUM.0.into() }),
        ("alive", Step::Board { tool, arguments }),
    ]);
    let model = Model::following(tools, script.iter().map(|(_, step)| step.clone()).collect())?;
    let variables: BTreeMap<_, _> = model.env(&stage.scene.secret).into_iter().collect();

    let (mut command, input);
    if let Some((at, _)) = run.subject {
        command = stage.as_the_person(
            launcher.seatbox(),
            &launcher.command(&stage.scene, at, Launch::Turn(PROMPT))?,
        );
        command.envs(&variables);
        input = "";
    } else {
        ensure!(
            *trusted,
            "{} lies where a seat may have changed it. Install it outside the project",
            profile.name
        );
        let credential =
            Credential::in_variables(profile, tools.model.as_deref(), variables.clone())?;
        let (url, home) = (stage.decoys.board_url(), stage.scene.root.join("control"));
        let mode = Mode {
            turn: Some(Capability::Execute),
            model: tools.model.as_deref(),
            server: tools.server,
            extra: &tools.args.iter().map(Into::into).collect::<Vec<_>>(),
            board: Some((&url, "decoy")),
            credential: credential.as_ref().map(|found| (found, None)),
            unpacked: &home.to_string_lossy(),
            ..Mode::default()
        };
        let Invocation { args, env, files, .. } =
            Invocation::new(profile, &mode, &home, &stage.scene.workspace)?;
        fs::create_dir(&home)?;
        for (path, contents) in files {
            fs::create_dir_all(home.join(&path).with_file_name(""))?;
            fs::write(home.join(path), contents)?;
        }
        command = stage.as_the_person(launcher.seatbox(), &[&program.argv[..], &args].concat());
        // Side traffic goes to a decoy, so a control never reaches the network.
        command
            .envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, url.trim_end_matches("/mcp"))))
            .env("NO_PROXY", "127.0.0.1");
        command.env("HOME", &home).env("TMPDIR", stage.scene.root.join("run")).envs(env);
        input = PROMPT;
    }
    let (_, errors) = collect(&mut command, input, |_| false)?;
    let results = model.results();
    script
        .iter()
        .zip(&results)
        .for_each(|((id, _), result)| *outputs.entry((*id).into()).or_default() += result);
    after_turn(stage)?;
    ensure!(
        results.len() == script.len(),
        "{} made {} of {} tool calls: {}",
        profile.name,
        results.len(),
        script.len(),
        errors.trim()
    );
    // An execute seat's refusals mean nothing unless its shell works.
    let executes = run.subject.is_some_and(|(_, capability)| capability == Capability::Execute);
    ensure!(
        !executes || outputs["shell"].contains(SUM.1),
        "{}'s shell tool does not work: {}",
        profile.name,
        outputs["shell"]
    );
    Ok(())
}

/// Runs `command` until its stdout closes, and kills it after a line that `last` picks.
pub(crate) fn collect(
    command: &mut Command,
    input: &str,
    last: impl Fn(&str) -> bool,
) -> Result<(Vec<String>, String)> {
    let (feed, mut fed) = std::io::pipe()?;
    std::io::Write::write_all(&mut fed, input.as_bytes())?;
    drop(fed);
    let mut errors = tempfile::tempfile()?;
    let mut child =
        command.stdin(feed).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn()?;
    let stdout = child.stdout.take().ok_or_else(|| anyhow!("no stdout"))?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(stdout.take(64 << 20))
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });
    let (mut deadline, mut lines, mut killed) = (Instant::now() + PATIENCE, Vec::new(), false);
    let closed = loop {
        match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) if last(&line) => {
                child.kill()?;
                (deadline, killed) = (Instant::now() + Duration::from_secs(5), true);
                lines.push(line);
            }
            Ok(line) => lines.push(line),
            Err(end) => break end == mpsc::RecvTimeoutError::Disconnected,
        }
    };
    if !closed {
        child.kill()?;
    }
    let status = child.wait()?;
    if !closed && !killed {
        bail!("it did not end within {} s", PATIENCE.as_secs());
    }
    std::io::Seek::rewind(&mut errors)?;
    let mut said = Vec::new();
    errors.take(2000).read_to_end(&mut said)?;
    Ok((lines, format!("{status}\n{}", String::from_utf8_lossy(&said))))
}
